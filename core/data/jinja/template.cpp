#include "data/jinja/template.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "data/jinja/expression.hpp"
#include "data/jinja/printing.hpp"

namespace keel::jinja {
namespace {

using Kind = Lexeme::Kind;
using Flow = Template::Flow;
using Statement = Template::Statement;
using Assign = std::function<void(Scope&, Object const&)>;

constexpr int max_block_depth = 64;
constexpr std::intptr_t max_stack_bytes = 1 << 20;

/// What `body` writes in a scope of its own.
Text captured(Statement const& body, Scope& scope) {
  Text text;
  body(*scope.inner(), text);
  return text;
}

struct Macro {
  Text name;
  std::vector<std::pair<Text, Expression>> parameters;  // with their defaults, if any
  Statement body;

  Object call(Scope& home, Arguments const& arguments) const {
    auto& rendering = home.rendering();
    auto const stack_bytes = reinterpret_cast<std::intptr_t>(rendering.stack_start) -
                             reinterpret_cast<std::intptr_t>(__builtin_frame_address(0));
    if (std::abs(stack_bytes) > max_stack_bytes) fail("calls macros too deeply");
    auto const scope = home.inner();
    std::size_t used = 0;
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      auto const& parameter = parameters[i].first;
      auto const& fallback = parameters[i].second;
      auto const named = std::ranges::find_if(
          arguments.named, [&](auto const& each) { return each.first == parameter.view(); });
      spend(arguments.named.size());
      if (i >= arguments.positional.size() && named == arguments.named.end()) {
        scope->set(parameter, fallback ? fallback(*scope) : Undefined{parameter});
        continue;
      }
      scope->set(parameter,
                 i < arguments.positional.size() ? arguments.positional[i] : named->second);
      ++used;
    }
    if (used < arguments.positional.size() + arguments.named.size()) {
      fail(fmt::format("passes the macro '{}' an argument that it does not name", name.view()));
    }
    auto const line = rendering.line;
    Text text;
    body(*scope, text);
    rendering.line = line;
    return text;
  }
};

struct ForLoop {
  Assign assign;
  Expression items;
  Expression condition;  // may be empty, as may `otherwise`
  Statement body;
  Statement otherwise;

  Flow operator()(Scope& scope, Text& out) const {
    static Text const loop_name = Text::constant("loop");
    std::function<bool(Object const&)> wanted;
    if (condition) {
      wanted = [&](Object const& item) {
        auto const trial = scope.inner();
        assign(*trial, item);
        return is_true(condition(*trial));
      };
    }
    auto const loop = std::make_shared<Loop>(items_of(items(scope)), std::move(wanted));
    bool finished_a_turn = false;
    while (auto const* const item = loop->advance()) {
      auto const turn = scope.inner();
      turn->set(loop_name, loop);
      assign(*turn, *item);
      auto const flow = body(*turn, out);
      if (flow == Flow::leave_loop) break;
      finished_a_turn |= flow == Flow::onward;
    }
    loop->close();
    return otherwise && !finished_a_turn ? otherwise(*scope.inner(), out) : Flow::onward;
  }
};

class TemplateParser {
 public:
  explicit TemplateParser(std::string_view source) : in_(source) {}

  Statement whole() {
    auto body = block();
    if (in_.peek().kind != Kind::end) {
      fail(fmt::format("ends a block on line {} that it never began", in_.peek().line));
    }
    return body;
  }

  bool saw_generation_block = false;

 private:
  bool at_end_of_block() const {
    if (in_.peek().kind != Kind::statement) return in_.peek().kind == Kind::end;
    return in_.at("elif", 1) || in_.at("else", 1) || in_.peek(1).text.starts_with("end");
  }

  Statement block() {
    if (++depth_ > max_block_depth) fail("is nested too deeply");
    std::vector<std::pair<int, Statement>> statements;
    while (!at_end_of_block()) {
      int const line = in_.peek().line;
      statements.emplace_back(line, statement());
    }
    --depth_;
    return [all = std::move(statements)](Scope& scope, Text& out) {
      for (auto const& [line, each] : all) {
        spend(step_cost);
        scope.rendering().line = line;
        if (auto const flow = each(scope, out); flow != Flow::onward) return flow;
      }
      return Flow::onward;
    };
  }

  /// The rest of a tag, and the block after it.
  Statement close_and_block() {
    in_.accept(":");
    in_.expect(Kind::close);
    return block();
  }

  bool accept_tag(std::string_view word) {
    if (in_.peek().kind != Kind::statement || !in_.at(word, 1)) return false;
    in_.take();
    in_.take();
    return true;
  }

  void expect_tag(std::string_view word) {
    in_.expect(Kind::statement);
    in_.expect(word);
    in_.expect(Kind::close);
  }

  /// A block whose output is captured, so that no `break` can leave it.
  Statement enclosed_block(std::string_view end) {
    bool const outer = std::exchange(in_loop_, false);
    auto body = close_and_block();
    in_loop_ = outer;
    expect_tag(end);
    return body;
  }

  static Statement output(Expression value) {
    return [printed = std::move(value)](Scope& scope, Text& out) {
      out += to_text(printed(scope));
      return Flow::onward;
    };
  }

  Expression tuple_to_close() {
    auto value = parse_tuple(in_, true);
    in_.expect(Kind::close);
    return value;
  }

  Statement statement() {
    auto const& first = in_.take();
    if (first.kind == Kind::text) {
      return [text = first.text](Scope&, Text& out) {
        out += text;
        return Flow::onward;
      };
    }
    if (first.kind == Kind::output || in_.accept("print")) return output(tuple_to_close());
    if (in_.accept("if")) return branches();
    if (in_.accept("for")) return loop();
    if (in_.accept("set")) return assignment();
    if (in_.accept("macro")) return macro();
    if (in_.accept("with")) return with();
    if (in_.accept("filter")) return output(filtered_block(parse_filters(in_), "endfilter"));
    if (in_.accept("generation")) return generation();
    if (!in_loop_ || (!in_.at("break") && !in_.at("continue"))) in_.unexpected();
    auto const flow = in_.take().text == "break" ? Flow::leave_loop : Flow::next_turn;
    in_.expect(Kind::close);
    return [flow](Scope&, Text&) { return flow; };
  }

  Statement branches() {
    std::vector<std::pair<Expression, Statement>> cases;
    do {
      auto condition = parse_tuple(in_, false);
      cases.emplace_back(std::move(condition), close_and_block());
    } while (accept_tag("elif"));
    if (accept_tag("else")) cases.emplace_back([](Scope&) { return true; }, close_and_block());
    expect_tag("endif");
    return [all = std::move(cases)](Scope& scope, Text& out) {
      for (auto const& [condition, body] : all) {
        spend(1);
        if (is_true(condition(scope))) return body(scope, out);
      }
      return Flow::onward;
    };
  }

  Assign single_target() {
    if (in_.accept("(")) {
      auto inner = target();
      in_.expect(")");
      return inner;
    }
    auto const name = Text::constant(in_.expect(Kind::name));
    if (!in_.accept("."))
      return [name](Scope& scope, Object const& value) { scope.set(name, value); };
    return
        [name, member = Text::constant(in_.expect(Kind::name))](Scope& scope, Object const& value) {
          auto const holder = scope.get(name);
          if (!holder.is<Namespace*>()) fail("sets an attribute of " + describe(holder));
          set_entry((*holder.get<Namespace*>())->entries, member, value);
        };
  }

  /// What is assigned to: a name, a namespace's attribute, or several of them.
  Assign target() {
    std::vector<Assign> parts;
    do {
      parts.push_back(single_target());
    } while (in_.accept(","));
    if (parts.size() == 1) return std::move(parts[0]);
    return [all = std::move(parts)](Scope& scope, Object const& value) {
      auto const items = items_of(value);
      if (items.size() != all.size()) {
        fail(fmt::format("unpacks {} values into {} names", items.size(), all.size()));
      }
      for (std::size_t i = 0; i < all.size(); ++i) all[i](scope, items[i]);
    };
  }

  Statement loop() {
    ForLoop loop;
    loop.assign = target();
    in_.expect("in");
    loop.items = parse_tuple(in_, false);
    if (in_.accept("if")) loop.condition = parse_expression(in_);
    bool const outer = std::exchange(in_loop_, true);
    loop.body = close_and_block();
    in_loop_ = outer;
    if (accept_tag("else")) loop.otherwise = close_and_block();
    expect_tag("endfor");
    return loop;
  }

  Expression filtered_block(FilterChain filters, std::string_view end) {
    return [apply = std::move(filters), body = enclosed_block(end)](Scope& scope) {
      Object text = captured(body, scope);
      return apply ? apply(scope, text) : text;
    };
  }

  Statement assignment() {
    auto assign = target();
    auto value =
        in_.accept("=")
            ? tuple_to_close()
            : filtered_block(in_.accept("|") ? parse_filters(in_) : FilterChain(), "endset");
    return [to = std::move(assign), from = std::move(value)](Scope& scope, Text&) {
      to(scope, from(scope));
      return Flow::onward;
    };
  }

  Statement with() {
    std::vector<std::pair<Assign, Expression>> values;
    for (; in_.peek().kind != Kind::close; in_.accept(",")) {
      auto assign = single_target();
      in_.expect("=");
      values.emplace_back(std::move(assign), parse_expression(in_));
    }
    auto inside = close_and_block();
    expect_tag("endwith");
    return [all = std::move(values), body = std::move(inside)](Scope& scope, Text& out) {
      auto const inner = scope.inner();
      for (auto const& [assign, value] : all) assign(*inner, value(scope));
      return body(*inner, out);
    };
  }

  Statement macro() {
    auto const macro = std::make_shared<Macro>();
    macro->name = Text::constant(in_.expect(Kind::name));
    in_.expect("(");
    for (; !in_.accept(")"); in_.accept(",")) {
      auto const name = Text::constant(in_.expect(Kind::name));
      macro->parameters.emplace_back(name, in_.accept("=") ? parse_expression(in_) : Expression());
    }
    macro->body = enclosed_block("endmacro");
    return [macro](Scope& scope, Text&) {
      // The scope holds the macro, which therefore must not hold the scope.
      auto const call = [macro, home = scope.weak_from_this()](Arguments const& arguments) {
        if (home.expired()) fail("calls a macro after the block that defined it");
        return macro->call(*home.lock(), arguments);
      };
      scope.set(macro->name, make_function(call));
      return Flow::onward;
    };
  }

  Statement generation() {
    saw_generation_block = true;
    return [body = enclosed_block("endgeneration")](Scope& scope, Text& out) {
      out += captured(body, scope).in_block(scope.rendering().blocks++);
      return Flow::onward;
    };
  }

  Lexemes in_;
  int depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Template::Template(std::string_view source) {
  TemplateParser parser(source);
  body_ = parser.whole();
  has_generation_blocks_ = parser.saw_generation_block;
}

Text Template::render(Object::Entries const& variables, std::tm const& today) const {
  Allowance const allowance;
  Rendering rendering{.today = today, .stack_start = __builtin_frame_address(0)};
  auto const scope = Scope::outermost(rendering);
  for (auto const& [name, value] : variables) scope->set(name.text(), value);
  try {
    return captured(body_, *scope);
  } catch (Fault const& fault) {
    throw Fault(fmt::format("on its line {}, {}", rendering.line, fault.what()));
  }
}

}  // namespace keel::jinja
