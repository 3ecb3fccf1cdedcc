#include "graph/syntax.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <initializer_list>

#include "base/number.hpp"
#include "base/values.hpp"

namespace keel {
namespace {

constexpr std::size_t most_characters = 2000;
constexpr int most_nesting = 32;
constexpr int most_operators = 200;

bool is_digit(char c) { return std::isdigit(static_cast<unsigned char>(c)) != 0; }

bool in_name(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '.';
}

std::string_view leading_word(std::string_view text) {
  return text.substr(0, std::find_if_not(text.begin(), text.end(), in_name) - text.begin());
}

/// Recursive descent, one function for each level of Python's precedence.
class Parser {
 public:
  explicit Parser(Value const& source) : source_(source), rest_(source.text()) {}

  Syntax whole() {
    if (rest_.size() > most_characters)
      fail(fmt::format("it is longer than the limit of {} characters", most_characters));
    auto syntax = choice();
    skip_spaces();
    if (!rest_.empty()) fail_expecting("an operator");
    return syntax;
  }

 private:
  using Rule = Syntax (Parser::*)();

  [[noreturn]] void fail(std::string const& cause) const {
    throw InputError(source_.position(),
                     fmt::format("cannot read the expression {}: {}.", describe(source_), cause));
  }

  [[noreturn]] void fail_expecting(std::string_view wanted) const {
    fail(fmt::format("expected {} {}", wanted,
                     rest_.empty() ? "at its end" : "before " + describe(std::string(rest_))));
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size()));
  }

  bool take(std::string_view token) {
    skip_spaces();
    if (in_name(token.front()) ? leading_word(rest_) != token : !rest_.starts_with(token))
      return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) fail_expecting(fmt::format("'{}'", token));
  }

  Syntax nested(Rule rule) {
    if (++levels_ > most_nesting)
      fail(fmt::format("it nests deeper than the limit of {} levels", most_nesting));
    auto syntax = (this->*rule)();
    --levels_;
    return syntax;
  }

  template <class... Operands>
  Syntax call(std::string_view word, Operands... operands) {
    if (++operators_ > most_operators)
      fail(fmt::format("it has more than the limit of {} operators", most_operators));
    Syntax syntax{Syntax::Kind::call, std::string(word)};
    (syntax.operands.push_back(std::move(operands)), ...);
    return syntax;
  }

  std::string_view take_any(std::initializer_list<std::string_view> tokens) {
    auto const* const found = std::ranges::find_if(tokens, [&](auto token) { return take(token); });
    return found != tokens.end() ? *found : "";
  }

  Syntax chain(std::initializer_list<std::string_view> tokens, Rule operand) {
    auto left = (this->*operand)();
    for (auto token = take_any(tokens); !token.empty(); token = take_any(tokens)) {
      left = call(token, std::move(left), (this->*operand)());
    }
    return left;
  }

  Syntax choice() {
    auto first = disjunction();
    if (!take("if")) return first;
    auto condition = disjunction();
    expect("else");
    auto syntax = call("if", std::move(first), std::move(condition), nested(&Parser::choice));
    syntax.kind = Syntax::Kind::choice;
    return syntax;
  }

  Syntax disjunction() { return chain({"or"}, &Parser::conjunction); }
  Syntax conjunction() { return chain({"and"}, &Parser::negation); }
  Syntax negation() { return take("not") ? call("not", nested(&Parser::negation)) : comparison(); }

  /// `a < b < c` means `a < b and b < c`.
  Syntax comparison() {
    auto left = sum();
    if (take("not")) {
      expect("in");
      return call("not", call("in", std::move(left), sum()));
    }
    if (take("in")) return call("in", std::move(left), sum());
    auto const token = take_any({"==", "!=", "<=", ">=", "<", ">"});
    if (token.empty()) return left;
    auto const before = rest_;
    auto syntax = call(token, std::move(left), sum());
    if (take_any({"<=", ">=", "<", ">"}).empty()) return syntax;
    rest_ = before;
    return call("and", std::move(syntax), nested(&Parser::comparison));
  }

  Syntax sum() { return chain({"+", "-"}, &Parser::product); }
  Syntax product() { return chain({"*", "//", "/", "%"}, &Parser::factor); }

  Syntax factor() {
    if (take("-")) return call("-", Syntax{.literal = 0}, nested(&Parser::factor));
    auto base = atom();
    while (take("[")) {
      base = call("[]", std::move(base), nested(&Parser::choice));
      expect("]");
    }
    return take("**") ? call("**", std::move(base), nested(&Parser::factor)) : std::move(base);
  }

  std::vector<Syntax> items_until(std::string_view closer, std::vector<Syntax> items = {}) {
    while (!take(closer)) {
      if (!items.empty()) expect(",");
      items.push_back(nested(&Parser::choice));
    }
    return items;
  }

  /// After its opening bracket.
  Syntax list() {
    if (take("]")) return {Syntax::Kind::list};
    auto const loops_before = loops_;
    auto first = nested(&Parser::choice);
    if (!take("for")) return {Syntax::Kind::list, {}, items_until("]", {std::move(first)})};
    // They would let a short expression run for hours.
    auto const* const nested_loops = "a list with `for` cannot hold another";
    if (loops_++ != loops_before) fail(nested_loops);
    skip_spaces();
    std::string const name(leading_word(rest_));
    if (!is_name(name) || name.find('.') != std::string::npos) fail_expecting("a name");
    rest_.remove_prefix(name.size());
    expect("in");
    Syntax syntax{Syntax::Kind::each, name, {std::move(first), nested(&Parser::disjunction)}};
    auto const loops_in_list = loops_;
    syntax.operands.push_back(take("if") ? nested(&Parser::disjunction) : Syntax{.literal = true});
    if (loops_ != loops_in_list) fail(nested_loops);
    expect("]");
    return syntax;
  }

  Syntax atom() {
    if (take("(")) {
      auto inner = nested(&Parser::choice);
      expect(")");
      return inner;
    }
    if (take("[")) return list();
    if (take("true")) return {.literal = true};
    if (take("false")) return {.literal = false};
    if (take("null")) return {};
    if (auto const quote = take_any({"'", "\""}); !quote.empty()) return text_until(quote);
    std::string const word(leading_word(rest_));
    if (word.empty()) fail_expecting("a value");
    if (!is_name(word)) return number();
    rest_.remove_prefix(word.size());
    if (!take("(")) return {Syntax::Kind::name, word};
    return {Syntax::Kind::call, word, items_until(")")};
  }

  Syntax text_until(std::string_view quote) {
    auto const end = rest_.find(quote);
    if (end == std::string_view::npos) fail("a quote is never closed");
    Value const text(std::string(rest_.substr(0, end)));
    rest_.remove_prefix(end + 1);
    return {.literal = text};
  }

  Syntax number() {
    std::size_t length = 0;
    for (char previous = 0; length < rest_.size(); previous = rest_[length++]) {
      char const c = rest_[length];
      bool const exponent_sign = (c == '-' || c == '+') && (previous == 'e' || previous == 'E');
      if (!in_name(c) && !exponent_sign) break;
    }
    auto const value = parse_number(rest_.substr(0, length));
    if (value.is_null()) fail(describe(std::string(rest_.substr(0, length))) + " is not a number");
    rest_.remove_prefix(length);
    return {.literal = value};
  }

  Value const& source_;
  std::string_view rest_;
  int levels_ = 0;
  int operators_ = 0;
  int loops_ = 0;
};

void collect_names(Value const& value, std::vector<std::string>& names) {
  if (value.kind() == Value::Kind::list) {
    for (auto const& item : value.items()) collect_names(item, names);
  } else if (value.kind() == Value::Kind::map) {
    for (auto const& entry : value.entries()) collect_names(entry.second, names);
  } else if (value.kind() == Value::Kind::text) {
    for (std::string_view rest = value.text(); !rest.empty();) {
      auto const word = leading_word(rest);
      if (is_name(word)) names.emplace_back(word);
      rest.remove_prefix(std::max<std::size_t>(word.size(), 1));
    }
  }
}

}  // namespace

Syntax parse_expression(Value const& text) { return Parser(text).whole(); }

bool is_name(std::string_view text) {
  return !text.empty() && leading_word(text) == text && !is_digit(text.front()) &&
         text.front() != '.';
}

std::vector<std::string> names_in(Value const& value) {
  std::vector<std::string> names;
  collect_names(value, names);
  return names;
}

}  // namespace keel
