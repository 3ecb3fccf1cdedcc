#include <map>

#include "data/jinja/filters.hpp"
#include "data/jinja/operators.hpp"
#include "data/jinja/printing.hpp"
#include "data/jinja/strings.hpp"

namespace keel::jinja {
namespace {

bool is_container(Object const& object) {
  return object.is<Text>() || object.is<Undefined>() || object.list() != nullptr ||
         object.dict() != nullptr;
}

bool leaves(Object const& number, Object const& divisor, std::int64_t remainder) {
  return equal(arithmetic("%", number, divisor), remainder);
}

bool is_same(Object const& left, Object const& right) {
  if (left.list() != nullptr) return left.list() == right.list();
  if (left.dict() != nullptr) return left.dict() == right.dict();
  return !left.is<Undefined>() && describe(left) == describe(right) && equal(left, right);
}

std::map<std::string_view, bool (*)(Object const&)> const kinds = {
    {"defined", [](Object const& x) { return !x.is<Undefined>(); }},
    {"undefined", [](Object const& x) { return x.is<Undefined>(); }},
    {"none", [](Object const& x) { return x.is<None>(); }},
    {"boolean", [](Object const& x) { return x.is<bool>(); }},
    {"true", [](Object const& x) { return x.is<bool>() && is_true(x); }},
    {"false", [](Object const& x) { return x.is<bool>() && !is_true(x); }},
    {"integer", [](Object const& x) { return x.is<std::int64_t>(); }},
    {"float", [](Object const& x) { return x.is<double>(); }},
    {"number", [](Object const& x) { return x.is_number(); }},
    {"string", [](Object const& x) { return x.is<Text>(); }},
    {"mapping", [](Object const& x) { return x.dict() != nullptr; }},
    {"iterable", is_container},
    {"sequence",
     [](Object const& x) { return x.list() != nullptr ? x.is_sequence() : is_container(x); }},
    {"callable",
     [](Object const& x) { return x.is<std::shared_ptr<Function const>>() || x.is<Undefined>(); }},
    {"escaped", [](Object const& x) { return x.markup; }},
    {"even", [](Object const& x) { return leaves(x, make_integer(2), 0); }},
    {"odd", [](Object const& x) { return leaves(x, make_integer(2), 1); }},
    {"lower",
     [](Object const& x) { return is_true(call_string_method(to_text(x), "islower", {})); }},
    {"upper",
     [](Object const& x) { return is_true(call_string_method(to_text(x), "isupper", {})); }},
};

std::map<std::string_view, std::string_view> const comparisons = {
    {"==", "=="}, {"eq", "=="}, {"equalto", "=="}, {"!=", "!="},        {"ne", "!="}, {"<", "<"},
    {"lt", "<"},  {"<=", "<="}, {"le", "<="},      {"lessthan", "<"},   {">", ">"},   {"gt", ">"},
    {">=", ">="}, {"ge", ">="}, {"in", "in"},      {"greaterthan", ">"}};

}  // namespace

bool apply_test(std::string_view name, Object const& subject, Arguments const& arguments) {
  spend(step_cost);
  if (auto const kind = kinds.find(name); kind != kinds.end()) {
    arguments.bind({});
    return kind->second(subject);
  }
  auto const other = arguments.bind({{"other", {}}})[0];
  if (comparisons.contains(name)) return compare(comparisons.at(name), subject, other);
  if (name == "divisibleby") return leaves(subject, other, 0);
  if (name == "sameas") return is_same(subject, other);
  fail("uses the test '" + std::string(name) + "', which Keel does not have");
}

}  // namespace keel::jinja
