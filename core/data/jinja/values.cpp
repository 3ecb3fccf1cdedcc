#include "data/jinja/values.hpp"

#include <algorithm>

#include "base/values.hpp"
#include "data/jinja/lexer.hpp"
#include "data/unicode.hpp"

namespace keel::jinja {
namespace {

using Kind = Value::Kind;

constexpr std::size_t max_bytes = std::size_t{128} << 20;
constexpr std::size_t max_items = std::size_t{1} << 20;

bool contains(Value const& container, Value const& item) {
  if (is_undefined(container)) return false;
  if (container.kind() == Kind::map) return has_key(container, item.text());
  if (container.kind() == Kind::text)
    return container.text().find(item.text()) != std::string::npos;
  auto const& items = container.items();
  return std::find(items.begin(), items.end(), item) != items.end();
}

/// As Python's str.strip and its one-sided forms.
std::string stripped(std::string const& name, std::string_view text, Value::List const& arguments) {
  auto const is_stripped = [&](char32_t character) {
    if (arguments.empty())
      return is_white_space(character) || (character >= 0x1C && character <= 0x1F);
    std::string letter;
    append_utf8(letter, character);
    return arguments[0].text().find(letter) != std::string::npos;
  };
  for (std::size_t at = 0;
       name != "rstrip" && !text.empty() && is_stripped(next_character(text, at)); at = 0) {
    text.remove_prefix(at);
  }
  for (auto at = text.size();
       name != "lstrip" && at > 0 && is_stripped(previous_character(text, at));) {
    text = text.substr(0, at);
  }
  return std::string(text);
}

Value::List split(std::string const& text, std::string const& separator) {
  if (separator.empty()) fail("splits at an empty string");
  Value::List parts;
  for (std::size_t at = 0; at <= text.size();) {
    auto const end = std::min(text.find(separator, at), text.size());
    parts.emplace_back(text.substr(at, end - at));
    at = end + separator.size();
  }
  return parts;
}

std::string joined(Value::List const& parts, std::string const& separator) {
  std::string text;
  for (auto const& part : parts) {
    text += (&part == parts.data() ? "" : separator) + to_text(part);
    check_length(text.size());
  }
  return text;
}

std::int64_t length_of(Value const& value) {
  if (is_undefined(value)) return 0;
  if (value.kind() == Kind::list) return std::ssize(value.items());
  if (value.kind() == Kind::map) return std::ssize(value.entries());
  auto const& text = value.text();
  return std::ssize(text) - std::count_if(text.begin(), text.end(), is_continuation_byte);
}

Value add(Value const& left, Value const& right) {
  if (left.kind() == Kind::text) {
    check_length(left.text().size() + right.text().size());
    return left.text() + right.text();
  }
  auto items = left.items();
  items.insert(items.end(), right.items().begin(), right.items().end());
  if (items.size() > max_items) fail("builds too long a list");
  return Value::list(std::move(items));
}

std::int64_t small_integer(Value const& value) {
  if (std::abs(value.integer()) > 1 << 30) fail("computes with too large a number");
  return value.integer();
}

}  // namespace

// No JSON key or template can spell this one.
Value const& undefined() {
  static Value const marker = Value::map({{"\xFF", {}}});
  return marker;
}

bool is_undefined(Value const& value) {
  return value.kind() == Kind::map && has_key(value, "\xFF");
}

bool is_truthy(Value const& value) {
  if (value.is_null()) return false;
  if (value.kind() == Kind::boolean) return value.boolean();
  if (value.kind() == Kind::text) return !value.text().empty();
  return value.kind() == Kind::integer ? value.integer() != 0 : length_of(value) > 0;
}

std::string to_text(Value const& value) {
  if (is_undefined(value)) return "";
  if (value.is_null()) return "None";
  if (value.kind() == Kind::boolean) return value.boolean() ? "True" : "False";
  return value.kind() == Kind::integer ? std::to_string(value.integer()) : value.text();
}

void check_length(std::size_t bytes) {
  if (bytes > max_bytes) fail("writes more than 128 MiB");
}

Value apply_operator(std::string const& symbol, Value const& left, Value const& right) {
  if (symbol == "==") return left == right;
  if (symbol == "!=") return !(left == right);
  if (symbol == "in") return contains(right, left);
  if (symbol == "~") return add(to_text(left), to_text(right));
  if (symbol == "+" && left.kind() != Kind::integer) return add(left, right);
  auto const a = small_integer(left);
  auto const b = small_integer(right);
  if (symbol == "+") return a + b;
  if (symbol == "-") return a - b;
  if (symbol == "*") return a * b;
  if (symbol == "%") {
    if (b == 0) fail("divides by zero");
    return (a % b + b) % b;
  }
  return symbol == "<" ? a < b : symbol == ">" ? a > b : symbol == "<=" ? a <= b : a >= b;
}

Value item_of(Value const& container, Value const& key) {
  if (is_undefined(container)) fail("looks into something that is not defined");
  if (container.kind() == Kind::map && key.kind() == Kind::text && has_key(container, key.text())) {
    return container[key.text()];
  }
  if (key.kind() != Kind::integer) return undefined();
  auto const size = std::ssize(container.items());
  auto const index = key.integer() < 0 ? key.integer() + size : key.integer();
  return index >= 0 && index < size ? container.items()[index] : undefined();
}

Value slice_of(Value const& list, Value const& begin, Value const& end, Value const& step) {
  auto const& items = list.items();
  if (!step.is_null()) {
    if (step.integer() != -1 || !begin.is_null() || !end.is_null()) fail("slices with a step");
    return Value::list({items.rbegin(), items.rend()});
  }
  auto const place = [size = std::ssize(items)](Value const& bound, std::int64_t fallback) {
    auto const index = bound.is_null() ? fallback : bound.integer();
    return std::clamp<std::int64_t>(index < 0 ? index + size : index, 0, size);
  };
  auto const first = place(begin, 0);
  return Value::list(
      {items.begin() + first, items.begin() + std::max(first, place(end, std::ssize(items)))});
}

Value apply_filter(std::string const& name, Value const& subject, Value::List const& arguments) {
  auto const takes = [&](std::size_t least, std::size_t most) {
    return arguments.size() >= least && arguments.size() <= most;
  };
  if ((name == "trim" || name == "strip" || name == "lstrip" || name == "rstrip") && takes(0, 1)) {
    return stripped(name, to_text(subject), arguments);
  }
  if (name == "length" || name == "count") return length_of(subject);
  if (name == "string" || name == "safe") return to_text(subject);
  if (name == "first" || name == "last") return item_of(subject, name == "first" ? 0 : -1);
  if (name == "default" && takes(1, 2)) {
    bool const if_empty = takes(2, 2) && is_truthy(arguments[1]);
    return is_undefined(subject) || (if_empty && !is_truthy(subject)) ? arguments[0] : subject;
  }
  if (name == "get" && takes(1, 2)) {
    return contains(subject, arguments[0]) ? item_of(subject, arguments[0])
           : takes(2, 2)                   ? arguments[1]
                                           : Value();
  }
  if (name == "startswith" && takes(1, 1)) return subject.text().starts_with(arguments[0].text());
  if (name == "endswith" && takes(1, 1)) return subject.text().ends_with(arguments[0].text());
  if (name == "split" && takes(1, 1))
    return Value::list(split(subject.text(), arguments[0].text()));
  if (name == "replace" && takes(2, 2))
    return joined(split(subject.text(), arguments[0].text()), arguments[1].text());
  if (name == "tojson" && subject.kind() == Kind::text) {
    check_length(subject.text().size());
    return to_string(subject);
  }
  fail("uses '" + name + "', which Keel does not have in that form");
}

bool apply_test(std::string const& name, Value const& subject) {
  if (name == "defined" || name == "undefined")
    return is_undefined(subject) == (name == "undefined");
  if (name == "none") return subject.is_null();
  if (name == "string") return subject.kind() == Kind::text;
  if (name == "mapping") return subject.kind() == Kind::map && !is_undefined(subject);
  if (name == "true" || name == "false") return subject == Value(name == "true");
  if (name == "iterable" || name == "sequence") return subject.kind() >= Kind::text;
  fail("uses the test '" + name + "', which Keel does not have");
}

}  // namespace keel::jinja
