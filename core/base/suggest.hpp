#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace keel {

/// " Did you mean 'x'?" if one of `known` is close to `name`, else nothing.
std::string did_you_mean(std::string_view name, std::vector<std::string> const& known);

/// Like did_you_mean, but falls back on " Use a, b or c.". Ends an "unknown name" message.
std::string suggest(std::string_view name, std::vector<std::string> const& known);

/// The one of `known` that is `name` in another letter case, or else `name` itself.
std::string spelled_as(std::string const& name, std::vector<std::string> const& known);

/// "a, b or c", cut short if there are very many.
std::string listing(std::vector<std::string> const& items, std::string_view last = "or");

/// The keys of a std::map or a Value::Map.
template <class Map>
std::vector<std::string> keys_of(Map const& map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (auto const& entry : map) keys.push_back(entry.first);
  return keys;
}

}  // namespace keel
