#include "base/differences.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/values.hpp"

namespace keel {
namespace {

void compare(std::string const& key, Value const& before, Value const& after,
             std::vector<Difference>& found) {
  if (before == after) return;
  auto const both = [&](Value::Kind kind) { return before.kind() == kind && after.kind() == kind; };
  auto const inner = [&](std::string const& name) { return key.empty() ? name : key + "." + name; };
  if (both(Value::Kind::list) && before.items().size() == after.items().size()) {
    for (std::size_t i = 0; i < before.items().size(); ++i) {
      compare(fmt::format("{}[{}]", key, i), before.items()[i], after.items()[i], found);
    }
  } else if (both(Value::Kind::map)) {
    for (auto const& [name, value] : before.entries())
      compare(inner(name), value, after[name], found);
    for (auto const& [name, value] : after.entries()) {
      if (before[name].is_null()) compare(inner(name), {}, value, found);
    }
  } else {
    found.push_back({key, before, after});
  }
}

std::string shown(Value const& value) {
  constexpr std::size_t longest = 80;
  if (value.is_null()) return "unset";
  auto text = unquoted_text(value);
  return text.size() <= longest ? text : describe(value);
}

}  // namespace

std::vector<Difference> differences(Value const& before, Value const& after) {
  std::vector<Difference> found;
  compare({}, before, after, found);
  return found;
}

std::string describe(std::vector<Difference> const& found, std::string const& before,
                     std::string const& after) {
  constexpr std::size_t most = 8;
  std::string text;
  for (std::size_t i = 0; i < std::min(most, found.size()); ++i) {
    text += fmt::format("\n  {}: {} {}, {} {}", found[i].key, shown(found[i].before), before,
                        shown(found[i].after), after);
  }
  if (found.size() > most) text += fmt::format("\n  and {} more", found.size() - most);
  return text;
}

}  // namespace keel
