#include "data/jinja/filters.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "data/jinja/operators.hpp"
#include "data/jinja/printing.hpp"
#include "data/jinja/strings.hpp"

namespace keel::jinja {
namespace {

using Filter = std::function<Object(Object const&, Arguments const&)>;

Object method(Object const& subject, std::string const& name, Object::Items arguments = {}) {
  auto result = call_string_method(to_text(subject), name, {std::move(arguments)});
  result.markup = subject.markup && result.is<Text>();
  return result;
}

Filter string_method(std::string const& name) {
  return [name](Object const& subject, Arguments const& arguments) {
    arguments.bind({});
    return method(subject, name);
  };
}

template <class Number>
std::optional<Number> number_in(Object const& text) {
  auto const stripped = method(text, "strip");
  auto digits = stripped.text().view();
  spend(digits.size());
  if (digits.starts_with('+')) digits.remove_prefix(1);
  Number number = 0;
  auto const [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  return error == std::errc() && end == digits.end() ? std::optional(number) : std::nullopt;
}

/// Follows a path such as "function.name". A path of none leads to the item itself.
Object part_at(Object item, Object const& path) {
  if (path.is<None>()) return item;
  if (!path.is<Text>()) return item_of(item, path);
  for (auto const& step : items_of(method(path, "split", {Text(".")}))) {
    auto const index = number_in<std::int64_t>(step);
    item = item_of(item, index ? *index : step);
  }
  return item;
}

Object sort_key(Object const& item, Object const& path, Object const& case_sensitive) {
  auto const key = part_at(item, path);
  return key.is<Text>() && !is_true(case_sensitive) ? method(key, "lower") : key;
}

Object sorted(Object::Items const& items, Object const& path, Object const& case_sensitive,
              bool reverse) {
  if (path.is<Text>() && path.text().view().find(',') != std::string_view::npos) {
    fail("sorts by several attributes, which Keel does not do");
  }
  Object::Entries keyed;
  for (auto const& item : items) keyed.emplace_back(sort_key(item, path, case_sensitive), item);
  std::stable_sort(keyed.begin(), keyed.end(), [&](auto const& a, auto const& b) {
    if (equal(a.first, b.first)) return false;
    return reverse ? less(b.first, a.first) : less(a.first, b.first);
  });
  Object::Items result;
  for (auto const& entry : keyed) result.push_back(entry.second);
  return make_list(std::move(result));
}

Dict const& map_in(Object const& subject) {
  if (subject.dict() == nullptr) fail("needs a map, but has " + describe(subject));
  return *subject.dict();
}

Object sort(Object const& subject, Arguments const& arguments) {
  auto const given =
      arguments.bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", None()}});
  return sorted(items_of(subject), given[2], given[1], is_true(given[0]));
}

Object dictsort(Object const& subject, Arguments const& arguments) {
  auto const given =
      arguments.bind({{"case_sensitive", false}, {"by", Text("key")}, {"reverse", false}});
  return sorted(pairs_of(map_in(subject)), make_integer(given[1].text().view() == "key" ? 0 : 1),
                given[0], is_true(given[2]));
}

Filter extreme(bool largest) {
  return [largest](Object const& subject, Arguments const& arguments) {
    auto const given = arguments.bind({{"case_sensitive", false}, {"attribute", None()}});
    return item_of(sorted(items_of(subject), given[1], given[0], largest), make_integer(0));
  };
}

Object unique(Object const& subject, Arguments const& arguments) {
  auto const given = arguments.bind({{"case_sensitive", false}, {"attribute", None()}});
  Object::Entries seen;
  Object::Items items;
  for (auto const& item : items_of(subject)) {
    set_entry(seen, sort_key(item, given[1], given[0]), {});
    if (seen.size() > items.size()) items.push_back(item);
  }
  return make_list(std::move(items), List::Kind::generator);
}

/// The first positional argument, which `arguments` loses.
Object take_first(Arguments& arguments) {
  if (arguments.positional.empty()) fail("passes too few arguments");
  auto first = arguments.positional.front();
  arguments.positional.erase(arguments.positional.begin());
  return first;
}

Filter select(bool wanted, bool by_attribute) {
  return [=](Object const& subject, Arguments arguments) {
    Object::Items items;
    if (!is_true(subject)) return make_list(items, List::Kind::generator);
    auto const path = by_attribute ? take_first(arguments) : None();
    auto const test = arguments.positional.empty() ? None() : take_first(arguments);
    for (auto const& item : items_of(subject)) {
      auto const part = part_at(item, path);
      bool const passes =
          test.is<None>() ? is_true(part) : apply_test(test.text().view(), part, arguments);
      if (passes == wanted) items.push_back(item);
    }
    return make_list(std::move(items), List::Kind::generator);
  };
}

Object map(Object const& subject, Arguments arguments) {
  auto items = is_true(subject) ? items_of(subject) : Object::Items();
  if (arguments.positional.empty()) {
    auto const given = arguments.bind({{"attribute", {}}, {"default", None()}});
    for (auto& item : items) {
      item = part_at(item, given[0]);
      if (item.is<Undefined>() && !given[1].is<None>()) item = given[1];
    }
  } else {
    std::string const name(take_first(arguments).text().view());
    for (auto& item : items) item = apply_filter(name, item, arguments);
  }
  return make_list(std::move(items), List::Kind::generator);
}

Object join(Object const& subject, Arguments const& arguments) {
  auto const given = arguments.bind({{"d", Text()}, {"attribute", None()}});
  auto items = items_of(subject);
  for (auto& item : items) item = to_text(part_at(item, given[1]));
  return call_string_method(to_text(given[0]), "join", {{make_list(std::move(items))}});
}

Object sum(Object const& subject, Arguments const& arguments) {
  auto const given = arguments.bind({{"attribute", None()}, {"start", make_integer(0)}});
  auto total = given[1];
  for (auto const& item : items_of(subject))
    total = arithmetic("+", total, part_at(item, given[0]));
  return total;
}

Object length(Object const& subject, Arguments const& /*arguments*/) {
  if (subject.is<Undefined>()) return make_integer(0);
  if (subject.is<Text>()) return make_integer(count_characters(subject.text().view()));
  if (subject.dict() != nullptr) return make_integer(subject.dict()->entries.size());
  if (subject.list() == nullptr || subject.is_generator()) {
    fail("asks for the length of " + describe(subject));
  }
  return make_integer(subject.list()->items.size());
}

Filter end_of(std::int64_t index) {
  return [index](Object const& subject, Arguments const&) {
    bool const indexed =
        subject.is<Text>() || (subject.list() != nullptr && !subject.is_generator());
    return item_of(indexed ? subject : make_list(items_of(subject)), index);
  };
}

Object reverse(Object const& subject, Arguments const& /*arguments*/) {
  if (subject.is<Text>()) return slice_of(subject, None(), None(), std::int64_t{-1});
  auto const items = items_of(subject);
  bool const lazy = subject.is_generator();
  return make_list({items.rbegin(), items.rend()}, lazy ? List::Kind::list : List::Kind::generator);
}

Object fallback(Object const& subject, Arguments const& arguments) {
  auto const given = arguments.bind({{"default_value", Text()}, {"boolean", false}});
  return subject.is<Undefined>() || (is_true(given[1]) && !is_true(subject)) ? given[0] : subject;
}

/// An indent is a text, or a number of spaces.
Text indent_of(Object const& width) {
  return width.is<Text>() ? width.text() : arithmetic("*", Text(" "), width).text();
}

Object tojson(Object const& subject, Arguments const& arguments) {
  auto const given = arguments.bind(
      {{"ensure_ascii", false}, {"indent", None()}, {"separators", None()}, {"sort_keys", false}});
  JsonStyle style{.only_ascii = is_true(given[0]), .sorted = is_true(given[3])};
  if (!given[1].is<None>()) {
    style.indent = indent_of(given[1]).view();
    style.after_item = ",";
  }
  if (!given[2].is<None>()) {
    style.after_item = item_of(given[2], make_integer(0)).text().view();
    style.after_key = item_of(given[2], make_integer(1)).text().view();
  }
  return to_json(subject, style);
}

Object indent(Object const& subject, Arguments const& arguments) {
  auto const given =
      arguments.bind({{"width", make_integer(4)}, {"first", false}, {"blank", false}});
  auto const margin = indent_of(given[0]);
  auto const lines = items_of(method(arithmetic("+", subject.text(), Text("\n")), "splitlines"));
  Text out;
  for (auto const& line : lines) {
    bool const first = &line == &lines.front();
    if (!first) out += "\n";
    if (first ? is_true(given[1]) : is_true(line) || is_true(given[2])) out += margin;
    out += line.text();
  }
  return out;
}

/// Unlike the method, the filter starts a word only after a space, a dash or a bracket.
Object title(Object const& subject, Arguments const& /*arguments*/) {
  Text out;
  bool starts_word = true;
  for (auto const& character : items_of(to_text(subject))) {
    out += method(character, starts_word ? "upper" : "lower").text();
    starts_word = is_true(method(character, "isspace")) || compare("in", character, Text("-({[<"));
  }
  return out;
}

Object replace_in(Object const& subject, Arguments const& arguments) {
  auto const given = arguments.bind({{"old", {}}, {"new", {}}, {"count", None()}});
  return method(
      to_text(subject), "replace",
      {to_text(given[0]), to_text(given[1]), given[2].is<None>() ? std::int64_t{-1} : given[2]});
}

Object format(Object const& subject, Arguments const& arguments) {
  Arguments{{}, arguments.named}.bind({});
  return percent_format(to_text(subject), make_list(arguments.positional, List::Kind::tuple));
}

std::optional<double> real_in(Object const& subject) {
  if (subject.is_number() || subject.is<Undefined>()) return subject.number();
  return subject.is<Text>() ? number_in<double>(subject) : std::nullopt;
}

Object to_integer(Object const& subject, Arguments const& arguments) {
  auto otherwise = arguments.bind({{"default", make_integer(0)}})[0];
  if (subject.is_integer()) return subject.integer();
  if (auto const whole = subject.is<Text>() ? number_in<std::int64_t>(subject) : std::nullopt) {
    return *whole;
  }
  auto const real = real_in(subject);
  if (!real || std::isnan(*real)) return otherwise;
  if (std::abs(*real) >= 0x1p63) fail("needs a number of more than 64 bits");
  return static_cast<std::int64_t>(*real);
}

Object to_real(Object const& subject, Arguments const& arguments) {
  auto const otherwise = arguments.bind({{"default", 0.0}})[0];
  auto const real = real_in(subject);
  return real ? *real : otherwise;
}

Object round(Object const& subject, Arguments const& arguments) {
  auto const digits = arguments.bind({{"precision", make_integer(0)}})[0].integer();
  if (digits < 0 || digits > 100) fail("rounds to a precision outside 0 to 100");
  if (subject.is_integer()) return subject.integer();
  return to_real(Text(fmt::format("{:.{}f}", subject.number(), digits)), {});
}

Object as_text(Object const& subject, bool markup) {
  Object result = to_text(subject);
  result.markup = markup;
  return result;
}

std::map<std::string_view, Filter> const& filters() {
  static std::map<std::string_view, Filter> const all = {
      {"abs",
       [](Object const& x, Arguments const&) {
         return x.number() < 0 ? arithmetic("-", make_integer(0), x) : x;
       }},
      {"capitalize", string_method("capitalize")},
      {"count", length},
      {"d", fallback},
      {"default", fallback},
      {"dictsort", dictsort},
      {"e", [](Object const& x, Arguments const&) { return escaped(x); }},
      {"escape", [](Object const& x, Arguments const&) { return escaped(x); }},
      {"first", end_of(0)},
      {"float", to_real},
      {"format", format},
      {"indent", indent},
      {"int", to_integer},
      {"items",
       [](Object const& x, Arguments const&) {
         return make_list(x.is<Undefined>() ? Object::Items() : pairs_of(map_in(x)),
                          List::Kind::generator);
       }},
      {"join", join},
      {"last", end_of(-1)},
      {"length", length},
      {"list", [](Object const& x, Arguments const&) { return make_list(items_of(x)); }},
      {"lower", string_method("lower")},
      {"map", map},
      {"max", extreme(true)},
      {"min", extreme(false)},
      {"reject", select(false, false)},
      {"rejectattr", select(false, true)},
      {"replace", replace_in},
      {"reverse", reverse},
      {"round", round},
      {"safe", [](Object const& x, Arguments const&) { return as_text(x, true); }},
      {"select", select(true, false)},
      {"selectattr", select(true, true)},
      {"sort", sort},
      {"string", [](Object const& x, Arguments const&) { return as_text(x, x.markup); }},
      {"sum", sum},
      {"title", title},
      {"tojson", tojson},
      {"trim",
       [](Object const& x, Arguments const& given) {
         return method(x, "strip", given.bind({{"chars", None()}}));
       }},
      {"unique", unique},
      {"upper", string_method("upper")}};
  return all;
}

}  // namespace

Object apply_filter(std::string_view name, Object const& subject, Arguments const& arguments) {
  spend(step_cost);
  auto const found = filters().find(name);
  if (found == filters().end()) {
    fail("uses the filter '" + std::string(name) + "', which Keel does not have");
  }
  return found->second(subject, arguments);
}

}  // namespace keel::jinja
