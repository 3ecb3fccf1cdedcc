#include "data/jinja/operators.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "data/jinja/printing.hpp"
#include "data/jinja/strings.hpp"
#include "data/unicode.hpp"

namespace keel::jinja {
namespace {

[[noreturn]] void refuse_operands(std::string_view symbol, Object const& left,
                                  Object const& right) {
  fail("applies '" + std::string(symbol) + "' to " + describe(left) + " and " + describe(right));
}

std::int64_t whole_arithmetic(std::string_view symbol, std::int64_t a, std::int64_t b) {
  std::int64_t result = 1;
  bool overflows = false;
  if (symbol == "+") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (symbol == "-") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (symbol == "*") {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (symbol == "**") {
    spend(b);
    for (; b > 0 && !overflows; --b) overflows = __builtin_mul_overflow(result, a, &result);
  } else if (a == std::numeric_limits<std::int64_t>::min()) {
    overflows = true;
  } else {
    bool const rounds_up = a % b != 0 && (a < 0) != (b < 0);
    result = symbol == "%" ? a % b + (rounds_up ? b : 0) : a / b - (rounds_up ? 1 : 0);
  }
  if (overflows) fail("needs a number of more than 64 bits");
  return result;
}

Object number_arithmetic(std::string_view symbol, Object const& left, Object const& right) {
  double const a = left.number();
  double const b = right.number();
  if (b == 0 && (symbol == "%" || symbol[0] == '/')) fail("divides by zero");
  bool const gives_fraction = symbol == "/" || (symbol == "**" && b < 0);
  if (left.is_integer() && right.is_integer() && !gives_fraction) {
    return whole_arithmetic(symbol, left.integer(), right.integer());
  }
  if (symbol == "+") return a + b;
  if (symbol == "-") return a - b;
  if (symbol == "*") return a * b;
  if (symbol == "/") return a / b;
  if (symbol == "**") return std::pow(a, b);
  double rest = std::fmod(a, b);
  if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
  return symbol == "%" ? rest : std::round((a - rest) / b);
}

Object sum_of(Object const& left, Object const& right) {
  if (left.is<Text>() && right.is<Text>()) {
    // Even without autoescaping, markup escapes the text that is added to it.
    bool const markup = left.markup || right.markup;
    auto text = (markup ? escaped(left) : left).text();
    Object sum = text += (markup ? escaped(right) : right).text();
    sum.markup = markup;
    return sum;
  }
  if (!left.is_sequence() || !right.is_sequence() || left.list()->kind != right.list()->kind) {
    refuse_operands("+", left, right);
  }
  auto items = left.list()->items;
  items.insert(items.end(), right.list()->items.begin(), right.list()->items.end());
  return make_list(std::move(items), left.list()->kind);
}

Object repeated(Object const& part, std::int64_t count) {
  if (!is_true(part)) return part;
  Text text;
  Object::Items items;
  for (; count > 0; --count) {
    if (part.is<Text>()) {
      text += part.text();
      continue;
    }
    check_count(items.size());
    spend(part.list()->items.size() * sizeof(Object));
    items.insert(items.end(), part.list()->items.begin(), part.list()->items.end());
  }
  return part.is<Text>() ? text : make_list(std::move(items), part.list()->kind);
}

bool contains(Object const& whole, Object const& part) {
  if (whole.is<Text>()) {
    return find_text(whole.text().view(), part.text().view()) != std::string_view::npos;
  }
  if (whole.dict() != nullptr) return find_entry(whole.dict()->entries, part) != nullptr;
  auto const among = [&](Object::Items const& items) {
    return std::ranges::any_of(items, [&](Object const& item) { return equal(item, part); });
  };
  return whole.is_sequence() ? among(whole.list()->items) : among(items_of(whole));
}

Object call_dict_method(Object const& subject, std::string const& name,
                        Arguments const& arguments) {
  auto const& dict = *subject.dict();
  if (name == "get") {
    auto const given = arguments.bind({{"key", {}}, {"default", None()}});
    auto const* const found = find_entry(dict.entries, given[0]);
    return found != nullptr ? *found : given[1];
  }
  if (name == "copy") return subject;
  if (name == "items") return make_list(pairs_of(dict), List::Kind::view);
  Object::Items items;
  for (auto const& [key, value] : dict.entries) items.push_back(name == "keys" ? key : value);
  return make_list(std::move(items), List::Kind::view);
}

Object call_list_method(Object const& subject, std::string const& name,
                        Arguments const& arguments) {
  if (name == "copy") return subject;
  auto const& items = subject.list()->items;
  auto const wanted = arguments.bind({{"value", {}}})[0];
  auto const matches = [&](Object const& item) { return equal(item, wanted); };
  if (name == "count") return make_integer(std::ranges::count_if(items, matches));
  auto const found = std::ranges::find_if(items, matches);
  if (found == items.end()) fail("asks for the index of what is not in the list");
  return make_integer(found - items.begin());
}

/// Methods that change their subject are undefined, as in Transformers' sandbox.
std::optional<Object> method_of(Object const& subject, Text const& name) {
  auto const word = name.view();
  auto const among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, word) != names.end();
  };
  auto const bound = [&](auto call) {
    return make_function([subject, method = std::string(word), call](Arguments const& arguments) {
      return call(subject, method, arguments);
    });
  };
  if (subject.is<Text>() && is_string_method(word)) {
    return bound([](Object const& text, std::string const& method, Arguments const& arguments) {
      return call_string_method(text.text(), method, arguments);
    });
  }
  if (subject.dict() != nullptr) {
    if (among({"get", "items", "keys", "values", "copy"})) return bound(call_dict_method);
    if (among({"update", "pop", "popitem", "setdefault", "clear"})) return Undefined{name};
  }
  if (subject.is_sequence() && among({"index", "count", "copy"})) return bound(call_list_method);
  return std::nullopt;
}

void check_defined(Object const& subject) {
  if (subject.is<Undefined>()) fail("looks into " + describe(subject));
}

struct Slice {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

Slice slice_among(std::int64_t size, Object const& begin, Object const& end, std::int64_t step) {
  std::int64_t const lowest = step < 0 ? -1 : 0;
  auto const bound = [&](Object const& given, bool from_top) {
    if (given.is<None>()) return lowest + (from_top ? size : 0);
    auto const index = given.integer();
    return std::clamp(index < 0 ? index + size : index, lowest, lowest + size);
  };
  auto const first = bound(begin, step < 0);
  auto const distance = (bound(end, step > 0) - first) * (step < 0 ? -1 : 1);
  return {first, distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0};
}

Text characters_of(Text const& text, Slice slice) {
  auto const bytes = text.view();
  std::size_t at = 0;
  for (std::int64_t i = 0; i < slice.first; ++i) next_character(bytes, at);
  auto const begin = at;
  for (std::int64_t i = 0; i < slice.count; ++i) next_character(bytes, at);
  spend(at);
  return text.part(begin, at);
}

}  // namespace

Object arithmetic(std::string_view symbol, Object const& left, Object const& right) {
  if (symbol == "~") {
    auto text = to_text(left);
    return text += to_text(right);
  }
  if (left.is_number() && right.is_number()) return number_arithmetic(symbol, left, right);
  if (symbol == "+") return sum_of(left, right);
  if (symbol == "%" && left.is<Text>()) return percent_format(left.text(), right);
  auto const& part = left.is_integer() ? right : left;
  auto const& count = left.is_integer() ? left : right;
  if (symbol == "*" && count.is_integer() && (part.is<Text>() || part.is_sequence())) {
    return repeated(part, count.integer());
  }
  refuse_operands(symbol, left, right);
}

bool compare(std::string_view symbol, Object const& left, Object const& right) {
  if (symbol == "==") return equal(left, right);
  if (symbol == "!=") return !equal(left, right);
  if (symbol.ends_with("in")) return contains(right, left) == (symbol == "in");
  bool const beyond = symbol[0] == '<' ? less(left, right) : less(right, left);
  return beyond || (symbol.size() == 2 && equal(left, right));
}

Object attribute_of(Object const& subject, Text const& name) {
  check_defined(subject);
  if (auto const* const loop = subject.get<std::shared_ptr<Loop>>())
    return (*loop)->attribute(name);
  if (auto method = method_of(subject, name)) return *std::move(method);
  Object const* found = nullptr;
  if (subject.dict() != nullptr) found = find_entry(subject.dict()->entries, name);
  if (auto const* const space = subject.get<Namespace*>())
    found = find_entry((*space)->entries, name);
  return found != nullptr ? *found : Undefined{name};
}

Object item_of(Object const& subject, Object const& key) {
  check_defined(subject);
  if (subject.dict() != nullptr) {
    if (auto const* const found = find_entry(subject.dict()->entries, key)) return *found;
  }
  if (key.is<Text>()) return attribute_of(subject, key.text());
  auto const* const list = subject.list();
  bool const has_indices = subject.is<Text>() || (list != nullptr && !subject.is_generator());
  if (!key.is_integer() || !has_indices) return {};
  std::int64_t const size =
      list != nullptr ? list->items.size() : count_characters(subject.text().view());
  auto const index = key.integer() + (key.integer() < 0 ? size : 0);
  if (index < 0 || index >= size) return Undefined{Text("item " + std::to_string(key.integer()))};
  return list != nullptr ? list->items[index] : characters_of(subject.text(), {index, 1});
}

Object slice_of(Object const& subject, Object const& begin, Object const& end, Object const& step) {
  constexpr std::int64_t longest_step = std::int64_t{1} << 32;
  auto const stride = step.is<None>() ? 1 : std::clamp(step.integer(), -longest_step, longest_step);
  if (stride == 0) fail("slices with a step of 0");
  auto const* const list = subject.list();
  if (!subject.is<Text>() && (list == nullptr || subject.is_generator())) {
    fail("slices " + describe(subject));
  }
  if (list == nullptr && stride == 1) {
    std::int64_t const size = count_characters(subject.text().view());
    return characters_of(subject.text(), slice_among(size, begin, end, 1));
  }
  auto const characters = list == nullptr ? items_of(subject) : Object::Items();
  auto const& all = list != nullptr ? list->items : characters;
  auto const slice = slice_among(std::ssize(all), begin, end, stride);
  Object::Items items;
  for (std::int64_t i = 0; i < slice.count; ++i) items.push_back(all[slice.first + i * stride]);
  if (list != nullptr) return make_list(std::move(items), list->kind);
  Text text;
  for (auto const& character : items) text += character.text();
  return text;
}

Object::Items pairs_of(Dict const& dict) {
  Object::Items pairs;
  for (auto const& [key, value] : dict.entries) {
    pairs.push_back(make_list({key, value}, List::Kind::tuple));
  }
  return pairs;
}

}  // namespace keel::jinja
