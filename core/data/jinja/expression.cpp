#include "data/jinja/expression.hpp"

#include <algorithm>
#include <charconv>

#include "data/jinja/filters.hpp"
#include "data/jinja/operators.hpp"

namespace keel::jinja {
namespace {

using Kind = Lexeme::Kind;
using Words = std::initializer_list<std::string_view>;

constexpr int max_expression_depth = 40;

Expression constant(Object const& value) {
  return [value](Scope&) { return value; };
}

/// Each evaluation makes a list of its own, so that threads share none.
Expression list_of(std::vector<Expression> parts, List::Kind kind) {
  return [parts = std::move(parts), kind](Scope& scope) {
    Object::Items items;
    for (auto const& part : parts) items.push_back(part(scope));
    return make_list(std::move(items), kind);
  };
}

struct ArgumentList {
  std::vector<Expression> positional = {};
  std::vector<std::pair<std::string, Expression>> named = {};
  Expression more_positional = {};  // after *
  Expression more_named = {};       // after **

  Arguments operator()(Scope& scope) const {
    spend(step_cost * (1 + positional.size() + named.size()));
    Arguments arguments;
    for (auto const& value : positional) arguments.positional.push_back(value(scope));
    for (auto const& [name, value] : named) arguments.named.emplace_back(name, value(scope));
    if (more_positional) {
      for (auto& item : items_of(more_positional(scope)))
        arguments.positional.push_back(std::move(item));
    }
    if (more_named) {
      auto const map = more_named(scope);
      if (map.dict() == nullptr) fail("needs a map after **, but has " + describe(map));
      for (auto const& [name, value] : map.dict()->entries) {
        spend(step_cost + name.text().size());
        arguments.named.emplace_back(name.text().view(), value);
      }
    }
    return arguments;
  }
};

/// One function for each level of Jinja's precedence, loosest first.
class ExpressionParser {
 public:
  explicit ExpressionParser(Lexemes& in) : in_(in) {}

  Expression tuple(bool with_condition) {
    std::vector<Expression> parts = {with_condition ? conditional() : either()};
    if (!in_.at(",")) return std::move(parts[0]);
    while (in_.accept(",") && !in_.at(")") && in_.peek().kind != Kind::close) {
      parts.push_back(with_condition ? conditional() : either());
    }
    return list_of(std::move(parts), List::Kind::tuple);
  }

  Expression conditional() {
    if (++depth_ > max_expression_depth) fail("is nested too deeply");
    auto result = either();
    while (in_.accept("if")) {
      auto condition = either();
      auto otherwise = in_.accept("else") ? conditional() : constant({});
      result = [then = std::move(result), test = std::move(condition),
                other = std::move(otherwise)](Scope& scope) {
        return is_true(test(scope)) ? then(scope) : other(scope);
      };
    }
    --depth_;
    return result;
  }

  FilterChain filter() {
    auto const& name = in_.expect(Kind::name);
    return [name, arguments = in_.at("(") ? argument_list() : ArgumentList()](
               Scope& scope, Object const& subject) {
      return apply_filter(name, subject, arguments(scope));
    };
  }

 private:
  using Level = Expression (ExpressionParser::*)();

  Expression logic(std::string_view word, bool decisive, Level next) {
    auto result = (this->*next)();
    while (in_.accept(word)) {
      result = [left = std::move(result), right = (this->*next)(), decisive](Scope& scope) {
        spend(step_cost);
        auto value = left(scope);
        return is_true(value) == decisive ? value : right(scope);
      };
    }
    return result;
  }

  Expression either() { return logic("or", true, &ExpressionParser::both); }
  Expression both() { return logic("and", false, &ExpressionParser::negation); }

  Expression negation() {
    if (!in_.accept("not")) return comparison();
    return [operand = negation()](Scope& scope) {
      spend(step_cost);
      return !is_true(operand(scope));
    };
  }

  /// Takes the next lexeme if it is one of these; else returns nothing.
  std::string_view accept_any(Words words) {
    auto const* const found =
        std::find_if(words.begin(), words.end(), [&](auto word) { return in_.accept(word); });
    return found != words.end() ? *found : "";
  }

  std::string_view comparator() {
    if (!in_.at("not") || !in_.at("in", 1)) {
      return accept_any({"==", "!=", "<", "<=", ">", ">=", "in"});
    }
    in_.take();
    in_.take();
    return "not in";
  }

  Expression comparison() {
    auto first = sum();
    std::vector<std::pair<std::string_view, Expression>> chain;
    for (auto symbol = comparator(); !symbol.empty(); symbol = comparator()) {
      chain.emplace_back(symbol, sum());
    }
    if (chain.empty()) return first;
    return [start = std::move(first), rest = std::move(chain)](Scope& scope) {
      auto left = start(scope);
      for (auto const& [symbol, operand] : rest) {
        auto right = operand(scope);
        if (!compare(symbol, left, right)) return false;
        left = std::move(right);
      }
      return true;
    };
  }

  Expression binary(Words symbols, Level next) {
    auto result = (this->*next)();
    for (auto symbol = accept_any(symbols); !symbol.empty(); symbol = accept_any(symbols)) {
      result = [left = std::move(result), right = (this->*next)(), symbol](Scope& scope) {
        spend(step_cost);
        auto const first = left(scope);
        return arithmetic(symbol, first, right(scope));
      };
    }
    return result;
  }

  Expression sum() { return binary({"+", "-"}, &ExpressionParser::joining); }
  Expression joining() { return binary({"~"}, &ExpressionParser::product); }
  Expression product() { return binary({"*", "/", "//", "%"}, &ExpressionParser::power); }
  Expression power() { return binary({"**"}, &ExpressionParser::filtered); }

  Expression filtered() {
    for (auto result = signed_value();;) {
      if (in_.accept("|")) {
        result = [subject = std::move(result), apply = filter()](Scope& scope) {
          return apply(scope, subject(scope));
        };
      } else if (in_.accept("is")) {
        result = test(std::move(result));
      } else {
        return result;
      }
    }
  }

  Expression test(Expression subject) {
    bool const wanted = !in_.accept("not");
    auto const& name = in_.expect(Kind::name);
    auto const next = in_.peek().kind;
    bool const has_bare_argument = next == Kind::symbol ? in_.at("[") || in_.at("{")
                                                        : next != Kind::close && !in_.at("else") &&
                                                              !in_.at("or") && !in_.at("and");
    ArgumentList arguments;
    if (in_.at("(")) {
      arguments = argument_list();
    } else if (has_bare_argument) {
      arguments.positional.push_back(with_suffixes(primary()));
    }
    return [tested = std::move(subject), name, given = std::move(arguments), wanted](Scope& scope) {
      auto const value = tested(scope);
      return apply_test(name, value, given(scope)) == wanted;
    };
  }

  Expression signed_value() {
    auto const sign = accept_any({"-", "+"});
    if (sign.empty()) return with_suffixes(primary());
    return [factor = std::int64_t{sign == "-" ? -1 : 1}, operand = signed_value()](Scope& scope) {
      spend(step_cost);
      auto const value = operand(scope);
      return value.is_integer() ? arithmetic("*", factor, value)
                                : Object(static_cast<double>(factor) * value.number());
    };
  }

  Expression with_suffixes(Expression result) {
    for (;;) {
      if (in_.accept(".")) {
        result = attribute(std::move(result));
      } else if (in_.accept("[")) {
        result = subscript(std::move(result));
        in_.expect("]");
      } else if (in_.at("(")) {
        result = [callee = std::move(result), arguments = argument_list()](Scope& scope) {
          auto const value = callee(scope);
          auto const* const function = value.get<std::shared_ptr<Function const>>();
          if (function == nullptr) fail("calls " + describe(value));
          return (*function)->call(arguments(scope));
        };
      } else {
        return result;
      }
    }
  }

  static Expression item(Expression subject, Expression key) {
    return [whole = std::move(subject), part = std::move(key)](Scope& scope) {
      spend(step_cost);
      auto const value = whole(scope);
      return item_of(value, part(scope));
    };
  }

  Expression attribute(Expression subject) {
    if (in_.peek().kind == Kind::integer) return item(std::move(subject), primary());
    return
        [whole = std::move(subject), name = Text::constant(in_.expect(Kind::name))](Scope& scope) {
          spend(step_cost);
          return attribute_of(whole(scope), name);
        };
  }

  Expression subscript(Expression subject) {
    auto const bound = [&] {
      return in_.at(":") || in_.at("]") ? constant(None()) : conditional();
    };
    if (in_.at("]")) in_.unexpected();
    std::vector<Expression> bounds = {bound()};
    if (!in_.accept(":")) return item(std::move(subject), std::move(bounds[0]));
    bounds.push_back(bound());
    bounds.push_back(in_.accept(":") ? bound() : constant(None()));
    return [whole = std::move(subject), parts = std::move(bounds)](Scope& scope) {
      auto const value = whole(scope);
      return slice_of(value, parts[0](scope), parts[1](scope), parts[2](scope));
    };
  }

  /// Reads parts with commas between them, and then `closer`.
  template <class Read>
  void until(std::string_view closer, Read const& read) {
    while (!in_.at(closer)) {
      read();
      if (!in_.accept(",")) break;
    }
    in_.expect(closer);
  }

  ArgumentList argument_list() {
    ArgumentList list;
    in_.expect("(");
    until(")", [&] {
      if (in_.accept("*")) {
        list.more_positional = conditional();
      } else if (in_.accept("**")) {
        list.more_named = conditional();
      } else if (in_.at("=", 1)) {
        auto const& name = in_.expect(Kind::name);
        in_.take();
        list.named.emplace_back(name, conditional());
      } else {
        list.positional.push_back(conditional());
      }
    });
    return list;
  }

  template <class Number>
  Expression number() {
    auto const& digits = in_.peek().text;
    Number value = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc()) {
      in_.unexpected();
    }
    in_.take();
    return constant(value);
  }

  Expression name() {
    auto const& word = in_.take().text;
    if (word == "true" || word == "True") return constant(true);
    if (word == "false" || word == "False") return constant(false);
    if (word == "none" || word == "None") return constant(None());
    return [variable = Text::constant(word)](Scope& scope) { return scope.get(variable); };
  }

  Expression dict() {
    std::vector<std::pair<Expression, Expression>> pairs;
    until("}", [&] {
      auto key = conditional();
      in_.expect(":");
      pairs.emplace_back(std::move(key), conditional());
    });
    return [all = std::move(pairs)](Scope& scope) {
      Object::Entries entries;
      for (auto const& [key, value] : all) set_entry(entries, key(scope), value(scope));
      return make_dict(std::move(entries));
    };
  }

  Expression primary() {
    auto const kind = in_.peek().kind;
    if (kind == Kind::name) return name();
    if (kind == Kind::integer) return number<std::int64_t>();
    if (kind == Kind::real) return number<double>();
    if (kind == Kind::string) {
      std::string text;
      while (in_.peek().kind == Kind::string) text += in_.take().text;
      return constant(Text::constant(text));
    }
    if (in_.accept("{")) return dict();
    if (in_.accept("[")) {
      std::vector<Expression> items;
      until("]", [&] { items.push_back(conditional()); });
      return list_of(std::move(items), List::Kind::list);
    }
    in_.expect("(");
    auto inner = in_.at(")") ? list_of({}, List::Kind::tuple) : tuple(true);
    in_.expect(")");
    return inner;
  }

  Lexemes& in_;
  int depth_ = 0;
};

}  // namespace

Expression parse_expression(Lexemes& lexemes) { return ExpressionParser(lexemes).conditional(); }

Expression parse_tuple(Lexemes& lexemes, bool conditional) {
  return ExpressionParser(lexemes).tuple(conditional);
}

FilterChain parse_filters(Lexemes& lexemes) {
  std::vector<FilterChain> filters;
  do {
    filters.push_back(ExpressionParser(lexemes).filter());
  } while (lexemes.accept("|"));
  return [all = std::move(filters)](Scope& scope, Object value) {
    for (auto const& filter : all) value = filter(scope, value);
    return value;
  };
}

}  // namespace keel::jinja
