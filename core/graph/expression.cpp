#include "graph/expression.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/suggest.hpp"
#include "base/values.hpp"
#include "graph/syntax.hpp"

namespace keel {
namespace {

using Kind = Value::Kind;

constexpr int most_values = 1000;

/// What becomes of a name that is an expression's result.
enum class Words { looked_up, text_if_unknown, text };

/// Lists that hold other parameters' lists could otherwise double in size at every step.
void check_size(Value const& value, int& room, Position const& where) {
  if (--room < 0)
    throw InputError(where, "this is beyond the limit of 1000 values in one setting.");
  if (value.kind() == Kind::list) {
    for (auto const& item : value.items()) check_size(item, room, where);
  } else if (value.kind() == Kind::map) {
    for (auto const& entry : value.entries()) check_size(entry.second, room, where);
  }
}

Value bounded(Value const& value, Position const& where) {
  int room = most_values;
  check_size(value, room, where);
  return value.at(where);
}

Value whole_if_possible(double number) {
  bool const whole = number == std::floor(number) && std::abs(number) < 0x1p53;
  return whole ? Value(static_cast<std::int64_t>(number)) : Value(number);
}

class Evaluator {
 public:
  Evaluator(Value const& source, Names const& names) : source_(source), names_(names) {}

  /// A looked-up value keeps its own position, since that is where a wrong one must be mended.
  Value result(Syntax const& syntax, Words words = Words::looked_up) const {
    auto const& operands = syntax.operands;
    switch (syntax.kind) {
      case Syntax::Kind::literal: return here(syntax.literal);
      case Syntax::Kind::name: return look_up(syntax.word, words);
      case Syntax::Kind::choice:
        return result(operands[is_true(result(operands[1])) ? 0 : 2], words);
      case Syntax::Kind::list:
        return bounded(Value::list(results(operands, words)), source_.position());
      case Syntax::Kind::each: return bounded(each(syntax, words), source_.position());
      case Syntax::Kind::call: break;
    }
    if (operands.size() == 2 && (syntax.word == "and" || syntax.word == "or")) {
      auto const first = result(operands[0]);
      return is_true(first) == (syntax.word == "or") ? first : result(operands[1]);
    }
    auto const arguments = results(operands, Words::looked_up);
    auto const value = is_name(syntax.word) && !(syntax.word == "in" && operands.size() == 2)
                           ? function(syntax.word, arguments)
                           : binary(syntax.word, arguments[0], arguments[1]);
    if (value.kind() == Kind::number && !std::isfinite(value.number()))
      fail("the result is not a finite number");
    return here(value);
  }

 private:
  Value here(Value const& value) const {
    return value.at(source_.position(), source_.key_position());
  }

  [[noreturn]] void fail(std::string const& cause) const {
    throw InputError(source_.position(),
                     fmt::format("cannot work out {}: {}.", describe(source_), cause));
  }

  Value::List results(std::vector<Syntax> const& operands, Words words) const {
    Value::List values;
    for (auto const& operand : operands) values.push_back(result(operand, words));
    return values;
  }

  Value::List const& items(Value const& list, char const* user) const {
    if (list.kind() != Kind::list)
      fail(fmt::format("{} needs a list, not {}", user, describe(list)));
    return list.items();
  }

  Value each(Syntax const& syntax, Words words) const {
    auto const list = result(syntax.operands[1]);
    Value::List values;
    for (auto const& item : items(list, "`for`")) {
      auto const find = [&](std::string const& name) {
        return name == syntax.word ? item : names_.find(name);
      };
      Names const names{find, names_.known};
      Evaluator const inner(source_, names);
      if (is_true(inner.result(syntax.operands[2])))
        values.push_back(inner.result(syntax.operands[0], words));
    }
    return Value::list(std::move(values));
  }

  Value item_at(Value const& list, Value const& index) const {
    auto const size = std::ssize(items(list, "an index"));
    if (index.kind() != Kind::integer || index.integer() < 0 || index.integer() >= size)
      fail(fmt::format("a list of {} has no item {}", size, describe(index)));
    return list.items()[index.integer()];
  }

  Value sum(Value const& list) const {
    double total = 0;
    for (auto const& item : items(list, "sum"))
      total += item.kind() == Kind::boolean ? static_cast<double>(item.boolean()) : number(item);
    return whole_if_possible(total);
  }

  Value range(Value const& count) const {
    if (count.kind() != Kind::integer || count.integer() > most_values)
      fail(
          fmt::format("range takes a whole number up to {}, not {}", most_values, describe(count)));
    Value::List numbers;
    for (std::int64_t i = 0; i < count.integer(); ++i) numbers.emplace_back(i);
    return Value::list(std::move(numbers));
  }

  Value look_up(std::string const& path, Words words) const {
    if (words == Words::text) return here(path);
    auto dot = path.find('.');
    auto const name = path.substr(0, dot);
    auto found = names_.find(name);
    bool const fits = found && (dot == std::string::npos || found->kind() == Kind::map);
    if (!fits && words == Words::text_if_unknown) return here(path);
    if (!found) {
      throw InputError(source_.position(), fmt::format("unknown name {}.{}", describe(name),
                                                       suggest(name, names_.known())));
    }
    auto value = *found;
    while (dot != std::string::npos) {
      if (!value.is_null() && value.kind() != Kind::map)
        fail(path.substr(0, dot) + " is not a map");
      auto const next = path.find('.', dot + 1);
      value = Value(value[path.substr(dot + 1, next - dot - 1)]);
      dot = next;
    }
    return value.position().file.empty() ? here(value) : value;
  }

  double number(Value const& value) const {
    if (is_number(value)) return value.number();
    throw InputError(value.position(), fmt::format("{} needs a number here, not {}.",
                                                   describe(source_), describe(value)));
  }

  Value function(std::string const& name, Value::List const& arguments) const {
    static std::map<std::string, Value (*)(double)> const of_one_number = {
        {"abs", [](double x) { return whole_if_possible(std::abs(x)); }},
        {"ceil", [](double x) { return whole_if_possible(std::ceil(x)); }},
        {"exp", [](double x) { return Value(std::exp(x)); }},
        {"floor", [](double x) { return whole_if_possible(std::floor(x)); }},
        {"log", [](double x) { return Value(std::log(x)); }},
        {"sqrt", [](double x) { return Value(std::sqrt(x)); }}};
    if (name == "min" || name == "max") {
      if (arguments.size() < 2) fail(name + " takes at least two arguments");
      auto const less = [&](Value const& a, Value const& b) { return number(a) < number(b); };
      auto const extremes = std::minmax_element(arguments.begin(), arguments.end(), less);
      return name == "min" ? *extremes.first : *extremes.second;
    }
    auto const found = of_one_number.find(name);
    if (found == of_one_number.end() && name != "not" && name != "range" && name != "sum") {
      auto known = keys_of(of_one_number);
      known.insert(known.end(), {"min", "max", "range", "sum"});
      throw InputError(source_.position(),
                       fmt::format("unknown function {}.{}", describe(name), suggest(name, known)));
    }
    if (arguments.size() != 1) fail(name + " takes one argument");
    if (name == "sum") return sum(arguments[0]);
    if (name == "range") return range(arguments[0]);
    return name == "not" ? Value(!is_true(arguments[0])) : found->second(number(arguments[0]));
  }

  Value binary(std::string const& op, Value const& left, Value const& right) const {
    if (op == "==") return left == right;
    if (op == "!=") return left != right;
    if (op == "[]") return item_at(left, right);
    if (op == "in") {
      auto const& list = items(right, "`in`");
      return std::count(list.begin(), list.end(), left) > 0;
    }
    double const a = number(left);
    double const b = number(right);
    if (op == "<") return a < b;
    if (op == "<=") return a <= b;
    if (op == ">") return a > b;
    if (op == ">=") return a >= b;
    // Doubles hold every size that a tensor can have exactly, and cannot overflow unnoticed.
    double const value = arithmetic(op, a, b);
    bool const whole = left.kind() == Kind::integer && right.kind() == Kind::integer;
    return whole ? whole_if_possible(value) : Value(value);
  }

  double arithmetic(std::string const& op, double a, double b) const {
    if (op == "+") return a + b;
    if (op == "-") return a - b;
    if (op == "*") return a * b;
    if (op == "**") return std::pow(a, b);
    if (b == 0) fail("it divides by zero");
    if (op == "/") return a / b;
    return op == "//" ? std::floor(a / b) : a - b * std::floor(a / b);
  }

  Value const& source_;
  Names const& names_;
};

Value evaluate_with(Value const& expression, Names const& names, Words words) {
  if (expression.kind() == Kind::text) {
    return Evaluator(expression, names).result(parse_expression(expression), words);
  }
  Value result;
  if (expression.kind() == Kind::list) {
    auto items = expression.items();
    for (auto& item : items) item = evaluate_with(item, names, words);
    result = Value::list(std::move(items));
  } else if (expression.kind() == Kind::map) {
    auto entries = expression.entries();
    for (auto& entry : entries) entry.second = evaluate_with(entry.second, names, words);
    result = Value::map(std::move(entries));
  } else {
    return expression;
  }
  return bounded(result, expression.position())
      .at(expression.position(), expression.key_position());
}

}  // namespace

Value evaluate(Value const& expression, Names const& names) {
  return evaluate_with(expression, names, Words::looked_up);
}

Value evaluate(Value const& expression, Value const& names) {
  auto const find = [&](std::string const& name) -> std::optional<Value> {
    return has_key(names, name) ? std::optional(names[name]) : std::nullopt;
  };
  return evaluate(expression, Names{find, [&] { return keys_of(names.entries()); }});
}

Value evaluate_setting(Value const& expression, Names const& names) {
  return evaluate_with(expression, names, Words::text_if_unknown);
}

Value evaluate_reference(Value const& expression, Names const& names) {
  return evaluate_with(expression, names, Words::text);
}

bool is_true(Value const& value) {
  switch (value.kind()) {
    case Kind::null: return false;
    case Kind::boolean: return value.boolean();
    case Kind::text: return !value.text().empty();
    case Kind::list: return !value.items().empty();
    case Kind::map: return !value.entries().empty();
    default: return value.number() != 0;
  }
}

}  // namespace keel
