#pragma once

#include <cstdint>
#include <keel/value.hpp>
#include <span>
#include <string>
#include <string_view>

namespace keel {

constexpr std::size_t max_json_depth = 64;

/// One step from a list or map down to an item.
struct JsonStep {
  bool in_list = false;
  std::int64_t index = -1;
  std::string key;  // empty in a list
};

using JsonPath = std::span<JsonStep const>;

/// A scalar, or the start of a list or map.
struct JsonItem {
  Value::Kind kind = Value::Kind::null;
  std::int64_t integer = 0;  // also a boolean
  double number = 0;         // also an integer
  std::string_view text = {};
};

class JsonVisitor {
 public:
  virtual ~JsonVisitor() = default;
  virtual void item(JsonPath path, JsonItem const& item) = 0;
  /// The list or map at `path` is complete.
  virtual void close(JsonPath) {}
};

/// Visits a JSON text in order without building it, for documents too large or too many to hold
/// as Values. A syntax error is an InputError whose position counts from `start`.
void walk_json(std::string_view text, Position const& start, JsonVisitor& visitor);

/// "a string", "a list" and so on, for messages.
std::string describe_json(Value::Kind kind);

}  // namespace keel
