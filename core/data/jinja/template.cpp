#include "data/jinja/template.hpp"

#include <utility>

#include "data/jinja/lexer.hpp"
#include "data/jinja/values.hpp"
#include "data/unicode.hpp"

namespace keel {
namespace jinja {
namespace {

using Kind = Lexeme::Kind;
using Statement = Template::Statement;

constexpr int max_depth = 64;

Value loop_state(std::int64_t index, std::int64_t length) {
  return Value::map({{"index0", index},
                     {"index", index + 1},
                     {"first", index == 0},
                     {"last", index + 1 == length},
                     {"length", length},
                     {"revindex", length - index},
                     {"revindex0", length - index - 1}});
}

class Parser {
 public:
  explicit Parser(std::string_view source) : in_(source) {}

  Statement whole() {
    auto body = block();
    if (in_.peek().kind != Kind::end) fail("ends a block that it never began");
    return body;
  }

 private:
  bool at_end_of_block() const {
    if (in_.peek().kind != Kind::statement) return in_.peek().kind == Kind::end;
    return in_.at("elif", 1) || in_.at("else", 1) || in_.peek(1).text.starts_with("end");
  }

  Statement block() {
    if (++depth_ > max_depth) fail("is nested too deeply");
    std::vector<Statement> statements;
    while (!at_end_of_block()) statements.push_back(statement());
    --depth_;
    return [all = std::move(statements)](Scope& scope, std::string& out) {
      for (auto const& each : all) each(scope, out);
      check_length(out.size());
    };
  }

  Expression expression_to_close() {
    auto expression = parse_expression(in_);
    in_.expect(Kind::close);
    return expression;
  }

  void expect_tag(std::string_view word) {
    in_.expect(Kind::statement);
    in_.expect(word);
    in_.expect(Kind::close);
  }

  Statement statement() {
    auto const& first = in_.take();
    if (first.kind == Kind::text)
      return [text = first.text](Scope&, std::string& out) { out += text; };
    if (first.kind == Kind::output) {
      return [value = expression_to_close()](Scope& scope, std::string& out) {
        out += to_text(value(scope));
        check_length(out.size());
      };
    }
    if (in_.accept("if")) return branches();
    if (in_.accept("for")) return loop();
    if (in_.accept("set")) return assignment();
    in_.expect("generation");  // marks the assistant's turns, which Keel finds by their headers
    in_.expect(Kind::close);
    auto body = block();
    expect_tag("endgeneration");
    return body;
  }

  Statement branches() {
    std::vector<std::pair<Expression, Statement>> cases;
    do {
      auto condition = expression_to_close();
      cases.emplace_back(std::move(condition), block());
      in_.expect(Kind::statement);
    } while (in_.accept("elif"));
    if (in_.accept("else")) {
      in_.expect(Kind::close);
      cases.emplace_back([](Scope const&) { return Value(true); }, block());
      in_.expect(Kind::statement);
    }
    in_.expect("endif");
    in_.expect(Kind::close);
    return [all = std::move(cases)](Scope& scope, std::string& out) {
      for (auto const& [condition, body] : all) {
        if (is_truthy(condition(scope))) return body(scope, out);
      }
    };
  }

  Statement loop() {
    std::vector<std::string> names;
    do {
      names.push_back(in_.expect(Kind::name));
    } while (in_.accept(","));
    in_.expect("in");
    auto list = expression_to_close();
    auto turn = block();
    expect_tag("endfor");
    return [names, list, body = std::move(turn)](Scope& scope, std::string& out) {
      auto const values = list(scope);
      if (is_undefined(values)) return;
      std::int64_t index = 0;
      for (auto const& item : values.items()) {
        scope.enter();
        scope.set("loop", loop_state(index++, std::ssize(values.items())));
        for (int i = 0; i < std::ssize(names); ++i)
          scope.set(names[i], names.size() == 1 ? item : item_of(item, i));
        body(scope, out);
        scope.leave();
      }
    };
  }

  Statement assignment() {
    auto const& name = in_.expect(Kind::name);
    auto const member = in_.accept(".") ? in_.expect(Kind::name) : "";
    in_.expect("=");
    return [name, member, value = expression_to_close()](Scope& scope, std::string&) {
      member.empty() ? scope.set(name, value(scope)) : scope.set_member(name, member, value(scope));
    };
  }

  Lexemes in_;
  int depth_ = 0;
};

}  // namespace
}  // namespace jinja

Template::Template(std::string_view source) {
  if (find_invalid_utf8(source) != std::string_view::npos) jinja::fail("is not valid UTF-8");
  body_ = jinja::Parser(source).whole();
}

std::string Template::render(Value const& variables) const {
  jinja::Scope scope(variables);
  std::string out;
  body_(scope, out);
  return out;
}

}  // namespace keel
