#pragma once

#include <keel/value.hpp>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "data/files/json_walk.hpp"

namespace keel {

/// Builds Values from their items, of which it takes at most a million.
class ValueBuilder : public JsonVisitor {
 public:
  /// A row's values have no positions. Settings all stand at `where`, and may have a key twice.
  enum class Of { row, settings };
  explicit ValueBuilder(Position const& where, Of of = Of::row) : where_(where), of_(of) {}

  /// A scalar, or the start of a list or map. `key` matters only inside a map.
  void add(std::string const& key, JsonItem const& item);
  void end();
  void item(JsonPath path, JsonItem const& item) override {
    add(path.empty() ? "" : path.back().key, item);
  }
  void close(JsonPath) override { end(); }
  /// The last outermost value that is complete.
  Value const& value() const { return value_; }

 private:
  struct Open {
    std::string key;
    bool is_map = false;
    Value::List items = {};
    Value::Map entries = {};
    std::set<std::string> keys = {};
  };
  void place(std::string const& key, Value value);

  Position const& where_;
  Of of_;
  std::vector<Open> open_;
  std::int64_t items_ = 0;
  Value value_;
};

/// JSON from a data file.
Value json_value(std::string_view text, Position const& start);

}  // namespace keel
