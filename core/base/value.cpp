#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <keel/value.hpp>
#include <variant>

#include "base/values.hpp"

namespace keel {

struct Value::Data {
  // In the order of Kind.
  using Content = std::variant<std::monostate, bool, std::int64_t, double, std::string, List, Map>;

  // Shared, so that giving a large tree a new position copies nothing.
  std::shared_ptr<Content const> content;
  Position position;
  Position key_position;

  static std::shared_ptr<Data const> of(Content content) {
    return std::make_shared<Data const>(
        Data{std::make_shared<Content const>(std::move(content)), {}, {}});
  }

  template <class T>
  static T const& get(Value const& value, char const* wanted) {
    if (auto const* found = value.data_ ? std::get_if<T>(value.data_->content.get()) : nullptr) {
      return *found;
    }
    throw InputError(value.position(),
                     fmt::format("expected {}, but found {}.", wanted, describe(value)));
  }
};

namespace {

void append_quoted(std::string& out, std::string const& text) {
  out += '"';
  for (char const c : text) {
    if (c == '"' || c == '\\') {
      out += {'\\', c};
    } else if (c == '\n') {
      out += "\\n";
    } else if (static_cast<unsigned char>(c) < 0x20 || c == 0x7f) {
      out += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      out += c;
    }
  }
  out += '"';
}

std::string number_text(double number) {
  if (!std::isfinite(number)) return "null";  // JSON has no other way
  auto const text = fmt::format("{}", number);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

void append(std::string& out, Value const& value) {
  char const* separator = "";
  switch (value.kind()) {
    case Value::Kind::null: out += "null"; break;
    case Value::Kind::boolean: out += value.boolean() ? "true" : "false"; break;
    case Value::Kind::integer: out += std::to_string(value.integer()); break;
    case Value::Kind::number: out += number_text(value.number()); break;
    case Value::Kind::text: append_quoted(out, value.text()); break;
    case Value::Kind::list:
      out += '[';
      for (auto const& item : value.items()) {
        out += std::exchange(separator, ", ");
        append(out, item);
      }
      out += ']';
      break;
    case Value::Kind::map:
      out += '{';
      for (auto const& [key, entry] : value.entries()) {
        out += std::exchange(separator, ", ");
        append_quoted(out, key);
        out += ": ";
        append(out, entry);
      }
      out += '}';
      break;
  }
}

}  // namespace

Value::Value(bool value) : data_(Data::of(value)) {}
Value::Value(int value) : Value(std::int64_t{value}) {}
Value::Value(std::int64_t value) : data_(Data::of(value)) {}
Value::Value(double value) : data_(Data::of(value)) {}
Value::Value(char const* value) : Value(std::string(value)) {}
Value::Value(std::string value) : data_(Data::of(std::move(value))) {}

Value Value::list(List items) {
  Value value;
  value.data_ = Data::of(std::move(items));
  return value;
}

Value Value::map(Map entries) {
  Value value;
  value.data_ = Data::of(std::move(entries));
  return value;
}

Value::Kind Value::kind() const {
  return data_ && data_->content ? static_cast<Kind>(data_->content->index()) : Kind::null;
}

bool Value::boolean() const { return Data::get<bool>(*this, "true or false"); }
std::int64_t Value::integer() const { return Data::get<std::int64_t>(*this, "a whole number"); }
std::string const& Value::text() const { return Data::get<std::string>(*this, "a text"); }
Value::List const& Value::items() const { return Data::get<List>(*this, "a list"); }

double Value::number() const {
  if (kind() == Kind::integer) return static_cast<double>(integer());
  return Data::get<double>(*this, "a number");
}

Value::Map const& Value::entries() const {
  static Map const none;
  return is_null() ? none : Data::get<Map>(*this, "a map");
}

Value const& Value::operator[](std::string_view key) const {
  static Value const null;
  for (auto const& entry : entries()) {
    if (entry.first == key) return entry.second;
  }
  return null;
}

Value Value::with(std::string const& key, Value value) const {
  auto changed = entries();
  auto const found = std::find_if(changed.begin(), changed.end(),
                                  [&](auto const& entry) { return entry.first == key; });
  if (found == changed.end()) {
    changed.emplace_back(key, std::move(value));
  } else {
    found->second = std::move(value);
  }
  return map(std::move(changed)).at(position(), key_position());
}

Position const& Value::position() const {
  static Position const nowhere;
  return data_ ? data_->position : nowhere;
}

Position const& Value::key_position() const {
  return data_ && !data_->key_position.file.empty() ? data_->key_position : position();
}

Value Value::at(Position position, Position key_position) const {
  Value value;
  value.data_ = std::make_shared<Data const>(
      Data{data_ ? data_->content : nullptr, std::move(position), std::move(key_position)});
  return value;
}

bool Value::operator==(Value const& other) const {
  if (kind() != other.kind()) {
    return is_number(*this) && is_number(other) && number() == other.number();
  }
  if (kind() == Kind::map) return std::ranges::is_permutation(entries(), other.entries());
  return is_null() || *data_->content == *other.data_->content;
}

std::string to_string(Value const& value) {
  std::string text;
  append(text, value);
  return text;
}

}  // namespace keel
