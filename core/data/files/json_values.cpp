#include "data/files/json_values.hpp"

#include <fmt/core.h>

namespace keel {
namespace {

using Kind = Value::Kind;

// A Value takes a hundred times the bytes of the shortest JSON for it.
constexpr std::int64_t max_items = 1'000'000;

}  // namespace

void ValueBuilder::add(std::string const& key, JsonItem const& item) {
  if (++items_ > max_items) {
    throw InputError(
        where_, fmt::format("this row has more than {} values. Split it into several.", max_items));
  }
  switch (item.kind) {
    case Kind::null: return place(key, {});
    case Kind::boolean: return place(key, item.integer != 0);
    case Kind::integer: return place(key, item.integer);
    case Kind::number: return place(key, item.number);
    case Kind::text: return place(key, std::string(item.text));
    case Kind::list:
    case Kind::map: open_.push_back({key, item.kind == Kind::map});
  }
}

void ValueBuilder::end() {
  auto done = std::move(open_.back());
  open_.pop_back();
  place(done.key,
        done.is_map ? Value::map(std::move(done.entries)) : Value::list(std::move(done.items)));
}

void ValueBuilder::place(std::string const& key, Value value) {
  if (of_ == Of::settings) value = value.at(where_);
  if (open_.empty()) {
    value_ = std::move(value);
  } else if (!open_.back().is_map) {
    open_.back().items.push_back(std::move(value));
  } else if (of_ == Of::settings || open_.back().keys.insert(key).second) {
    open_.back().entries.emplace_back(key, std::move(value));
  } else {
    throw InputError(where_, fmt::format("an object in this row has \"{:.40}\" twice.", key));
  }
}

Value json_value(std::string_view text, Position const& start) {
  ValueBuilder builder(start);
  walk_json(text, start, builder);
  return builder.value();
}

}  // namespace keel
