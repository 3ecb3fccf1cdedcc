#pragma once

#include <cstdint>
#include <keel/error.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace keel {

/// An immutable tree of settings that remembers where the user wrote it. Copies are cheap.
/// An accessor of the wrong kind throws an InputError at that position.
class Value {
 public:
  enum class Kind { null, boolean, integer, number, text, list, map };
  using List = std::vector<Value>;
  using Map = std::vector<std::pair<std::string, Value>>;  // in the order written

  Value() = default;
  Value(bool value);
  Value(int value);
  Value(std::int64_t value);
  Value(double value);
  Value(char const* value);
  Value(std::string value);
  static Value list(List items);
  static Value map(Map entries);

  Kind kind() const;
  bool is_null() const { return kind() == Kind::null; }

  bool boolean() const;
  std::int64_t integer() const;
  double number() const;  // an integer will do
  std::string const& text() const;
  List const& items() const;
  Map const& entries() const;  // null has none

  /// The entry of a map, or null if there is none.
  Value const& operator[](std::string_view key) const;
  /// This map with one entry added or replaced.
  Value with(std::string const& key, Value value) const;

  Position const& position() const;
  /// Where this value's key stands, if it is an entry of a map.
  Position const& key_position() const;
  Value at(Position position, Position key_position = {}) const;

  /// Compares contents, not positions or the order of keys.
  bool operator==(Value const& other) const;

 private:
  struct Data;
  std::shared_ptr<Data const> data_;
};

/// One line of JSON, which is also YAML.
std::string to_string(Value const& value);

}  // namespace keel
