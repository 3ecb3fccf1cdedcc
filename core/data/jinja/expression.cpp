#include "data/jinja/expression.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

#include "data/jinja/lexer.hpp"
#include "data/jinja/values.hpp"

namespace keel::jinja {
namespace {

using Kind = Lexeme::Kind;

constexpr std::int64_t max_turns = 1'000'000;

struct Argument {
  std::string name;  // empty if positional
  Expression value;
};
using Arguments = std::vector<Argument>;

Expression constant(Value const& value) {
  return [value](Scope const&) { return value; };
}

Value::List values_of(Arguments const& arguments, Scope const& scope) {
  Value::List values;
  for (auto const& argument : arguments) values.push_back(argument.value(scope));
  return values;
}

/// Containers hold nothing deeper than a message, so that a loop cannot nest them without end.
Value flat(Value value) {
  auto const is_container = [](Value const& each) {
    return each.kind() >= Value::Kind::list && !is_undefined(each);
  };
  auto const is_deep = [&](Value const& each) {
    if (each.kind() == Value::Kind::list) return true;
    return is_container(each) &&
           std::any_of(each.entries().begin(), each.entries().end(),
                       [&](auto const& entry) { return is_container(entry.second); });
  };
  if (value.kind() == Value::Kind::list
          ? std::any_of(value.items().begin(), value.items().end(), is_deep)
          : is_deep(value)) {
    fail("nests lists or namespaces");
  }
  return value;
}

Value call(std::string const& name, Arguments const& arguments, Scope const& scope) {
  if (name == "raise_exception" && arguments.size() == 1) {
    throw InputError("the chat template refuses this conversation: " +
                     to_text(arguments[0].value(scope)));
  }
  if (name != "namespace") fail("calls '" + name + "', which Keel does not have");
  Value::Map members;
  for (auto const& argument : arguments)
    members.emplace_back(argument.name, flat(argument.value(scope)));
  return Value::map(std::move(members));
}

/// One method for each level of precedence, loosest first.
class Parser {
 public:
  explicit Parser(Lexemes& lexemes) : in_(lexemes) {}

  Expression conditional() {
    auto value = logical("or");
    if (!in_.accept("if")) return value;
    auto condition = logical("or");
    auto otherwise = in_.accept("else") ? conditional() : constant(undefined());
    return [=](Scope const& scope) {
      return is_truthy(condition(scope)) ? value(scope) : otherwise(scope);
    };
  }

 private:
  Expression logical(std::string_view word) {
    bool const either = word == "or";
    auto left = either ? logical("and") : negation();
    if (!in_.accept(word)) return left;
    return [left, right = logical(word), either](Scope const& scope) {
      auto const first = left(scope);
      return is_truthy(first) == either ? first : right(scope);
    };
  }

  Expression negation() { return in_.accept("not") ? negated(negation()) : binary(0); }

  static Expression negated(Expression operand) {
    return [inner = std::move(operand)](Scope const& scope) {
      return Value(!is_truthy(inner(scope)));
    };
  }

  Expression binary(std::size_t level) {
    static std::vector<std::vector<std::string>> const levels = {
        {"==", "!=", "<", ">", "<=", ">=", "in"}, {"+", "-"}, {"~"}, {"*", "%"}};
    if (level == levels.size()) return postfix();
    auto left = binary(level + 1);
    for (auto const& symbols = levels[level];;) {
      bool const not_in = level == 0 && in_.at("in", 1) && in_.accept("not");
      auto const symbol = std::find_if(symbols.begin(), symbols.end(),
                                       [&](auto const& each) { return in_.at(each); });
      if (symbol == symbols.end()) return left;
      in_.take();
      left = [first = std::move(left), second = binary(level + 1), symbol](Scope const& scope) {
        return apply_operator(*symbol, first(scope), second(scope));
      };
      if (not_in) left = negated(std::move(left));
    }
  }

  Expression postfix() {
    for (auto value = primary();;) {
      if (in_.accept("[")) {
        value = subscript(value);
      } else if (in_.at("|") || (in_.at(".") && in_.at("(", 2))) {
        in_.take();
        auto const& name = in_.expect(Kind::name);
        value = [subject = std::move(value), name,
                 given = in_.accept("(") ? arguments(")") : Arguments()](Scope const& scope) {
          return apply_filter(name, subject(scope), values_of(given, scope));
        };
      } else if (in_.accept(".")) {
        value = [subject = std::move(value), key = Value(in_.expect(Kind::name))](
                    Scope const& scope) { return item_of(subject(scope), key); };
      } else if (in_.accept("is")) {
        bool const wanted = !in_.accept("not");
        value = [subject = std::move(value), name = in_.expect(Kind::name),
                 wanted](Scope const& scope) {
          return Value(apply_test(name, subject(scope)) == wanted);
        };
      } else {
        return value;
      }
    }
  }

  Expression subscript(Expression const& subject) {
    auto const bound = [&] { return in_.at(":") || in_.at("]") ? constant({}) : conditional(); };
    auto begin = bound();
    if (in_.accept("]"))
      return [=](Scope const& scope) { return item_of(subject(scope), begin(scope)); };
    in_.expect(":");
    auto end = bound();
    auto step = in_.accept(":") ? bound() : constant({});
    in_.expect("]");
    return [=](Scope const& scope) {
      return slice_of(subject(scope), begin(scope), end(scope), step(scope));
    };
  }

  Arguments arguments(std::string_view closer) {
    Arguments all;
    while (!in_.accept(closer)) {
      auto& argument = all.emplace_back();
      if (in_.at("=", 1)) {
        argument.name = in_.expect(Kind::name);
        in_.take();
      }
      argument.value = conditional();
      if (!in_.at(closer)) in_.expect(",");
    }
    return all;
  }

  static Expression list_of(Arguments given) {
    return [items = std::move(given)](Scope const& scope) {
      return flat(Value::list(values_of(items, scope)));
    };
  }

  Expression integer(int sign) {
    auto const& digits = in_.expect(Kind::integer);
    int number = 0;
    auto const parsed = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (parsed.ec != std::errc() || *parsed.ptr != '\0') fail("has the number " + digits);
    return constant(sign * number);
  }

  Expression primary() {
    if (in_.accept("-")) return integer(-1);
    if (in_.peek().kind == Kind::integer) return integer(1);
    if (in_.peek().kind == Kind::string) {
      std::string text;
      while (in_.peek().kind == Kind::string) text += in_.take().text;
      return constant(text);
    }
    if (in_.accept("[")) return list_of(arguments("]"));
    if (in_.accept("(")) {
      auto items = arguments(")");
      return items.size() == 1 ? items[0].value : list_of(items);
    }
    auto const& name = in_.expect(Kind::name);
    if (name == "true" || name == "True") return constant(true);
    if (name == "false" || name == "False") return constant(false);
    if (name == "none" || name == "None") return constant({});
    if (!in_.accept("(")) return [name](Scope const& scope) { return scope.get(name); };
    return [name, given = arguments(")")](Scope const& scope) { return call(name, given, scope); };
  }

  Lexemes& in_;
};

}  // namespace

Scope::Scope(Value const& globals) {
  levels_.emplace_back(globals.entries().begin(), globals.entries().end());
}

Value Scope::get(std::string const& name) const {
  for (auto level = levels_.rbegin(); level != levels_.rend(); ++level) {
    if (auto const found = level->find(name); found != level->end()) return found->second;
  }
  return undefined();
}

void Scope::set(std::string const& name, Value value) { levels_.back()[name] = std::move(value); }

void Scope::set_member(std::string const& name, std::string const& member, Value value) {
  for (auto level = levels_.rbegin(); level != levels_.rend(); ++level) {
    auto const found = level->find(name);
    if (found == level->end()) continue;
    found->second = found->second.with(member, flat(std::move(value)));
    return;
  }
  fail("sets a member of '" + name + "', which is not defined");
}

void Scope::enter() {
  if (++turns_ > max_turns) fail("loops more than a million times");
  levels_.emplace_back();
}

Expression parse_expression(Lexemes& lexemes) { return Parser(lexemes).conditional(); }

}  // namespace keel::jinja
