#include "base/values.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <keel/options.hpp>

namespace keel {

std::string describe(Value const& value) {
  constexpr std::size_t longest = 80;
  switch (value.kind()) {
    case Value::Kind::null: return "nothing";
    case Value::Kind::list: return "a list";
    case Value::Kind::map: return "a map";
    case Value::Kind::text: {
      auto const quoted = to_string(value.text().substr(0, longest));
      return fmt::format("'{}{}'", quoted.substr(1, quoted.size() - 2),
                         value.text().size() > longest ? "..." : "");
    }
    case Value::Kind::number:
      return std::isfinite(value.number()) ? to_string(value) : fmt::format("{}", value.number());
    default: return to_string(value);
  }
}

std::string unquoted_text(Value const& value) {
  return value.kind() == Value::Kind::text ? value.text() : to_string(value);
}

bool is_number(Value const& value) {
  return value.kind() == Value::Kind::integer || value.kind() == Value::Kind::number;
}

bool has_key(Value const& map, std::string const& key) {
  return std::ranges::any_of(map.entries(), [&](auto const& entry) { return entry.first == key; });
}

Value without(Value const& map, std::set<std::string> const& keys) {
  auto entries = map.entries();
  std::erase_if(entries, [&](auto const& entry) { return keys.contains(entry.first); });
  return Value::map(std::move(entries)).at(map.position(), map.key_position());
}

Value::List items_of(Value const& setting) {
  if (setting.is_null()) return {};
  return setting.kind() == Value::Kind::list ? setting.items() : Value::List{setting};
}

bool matches_any(Value const& patterns, std::string const& name) {
  auto const all = items_of(patterns);
  return std::ranges::any_of(all,
                             [&](Value const& pattern) { return matches(pattern.text(), name); });
}

}  // namespace keel
