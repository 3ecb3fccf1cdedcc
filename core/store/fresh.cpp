#include "store/fresh.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggest.hpp"
#include "base/values.hpp"

namespace keel {

void check_fresh(Value const& fresh, Graph const& graph, std::vector<std::string> stored) {
  auto names = std::move(stored);
  for (auto const& parameter : graph.parameters) {
    auto const& name = graph.tensors[parameter.tensor].name;
    if (std::find(names.begin(), names.end(), name) == names.end()) names.push_back(name);
  }
  for (auto const& pattern : items_of(fresh)) {
    auto const is_match = [&](std::string const& name) { return matches(pattern.text(), name); };
    if (std::any_of(names.begin(), names.end(), is_match)) continue;
    throw InputError(pattern.position(),
                     fmt::format("model.fresh: '{}' matches no parameter.{}", pattern.text(),
                                 suggest(pattern.text(), names)));
  }
}

void check_left_out(Value const& fresh, std::string const& stored, Position const& where) {
  if (matches_any(fresh, stored)) return;
  throw InputError(where, fmt::format("the model has no use for the stored tensor {}. {}", stored,
                                      advice_on_shape()));
}

std::string advice_on_shape() {
  return "Make model.with and the config agree with the weights. (In model.fresh, a tensor loses "
         "its training.)";
}

std::string advice_on_absence(std::string const& parameter) {
  return fmt::format("If it was never trained, add '{}' to model.fresh.", parameter);
}

}  // namespace keel
