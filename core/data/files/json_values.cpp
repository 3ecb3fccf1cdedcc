#include "data/files/json_values.hpp"

#include <fmt/core.h>

#include "data/files/json_walk.hpp"

namespace keel {
namespace {

using Kind = Value::Kind;

// A Value takes a hundred times the bytes of the shortest JSON for it.
constexpr std::int64_t max_items = 1'000'000;

class ValueBuilder : public JsonVisitor {
 public:
  ValueBuilder(Position const& start, std::set<std::string> const* keys)
      : start_(start), keys_(keys) {}

  Value const& root() const { return root_; }

  void item(JsonPath path, JsonItem const& item) override {
    if (is_passed_over(path)) return;
    if (++items_ > max_items) {
      throw InputError(
          start_,
          fmt::format("this row has more than {} values. Split it into several.", max_items));
    }
    switch (item.kind) {
      case Kind::null: return add(path, {});
      case Kind::boolean: return add(path, item.integer != 0);
      case Kind::integer: return add(path, item.integer);
      case Kind::number: return add(path, item.number);
      case Kind::text: return add(path, std::string(item.text));
      case Kind::list:
      case Kind::map: open_.push_back({.is_map = item.kind == Kind::map});
    }
  }

  void close(JsonPath path) override {
    if (is_passed_over(path)) return;
    auto done = std::move(open_.back());
    open_.pop_back();
    add(path,
        done.is_map ? Value::map(std::move(done.entries)) : Value::list(std::move(done.items)));
  }

 private:
  struct Open {
    bool is_map = false;
    Value::List items = {};
    Value::Map entries = {};
    std::set<std::string> keys = {};
  };

  bool is_passed_over(JsonPath path) const {
    return keys_ != nullptr && !path.empty() && !keys_->contains(path[0].key);
  }

  void add(JsonPath path, Value value) {
    if (path.empty()) {
      root_ = std::move(value);
    } else if (path.back().in_list) {
      open_.back().items.push_back(std::move(value));
    } else if (open_.back().keys.insert(path.back().key).second) {
      open_.back().entries.emplace_back(path.back().key, std::move(value));
    } else {
      throw InputError(start_,
                       fmt::format("an object in this row has \"{:.40}\" twice.", path.back().key));
    }
  }

  Position const& start_;
  std::set<std::string> const* keys_;
  std::vector<Open> open_;
  std::int64_t items_ = 0;
  Value root_;
};

}  // namespace

Value json_value(std::string_view text, Position const& start, std::set<std::string> const* keys) {
  ValueBuilder builder(start, keys);
  walk_json(text, start, builder);
  return builder.root();
}

}  // namespace keel
