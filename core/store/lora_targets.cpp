#include "store/lora_targets.hpp"

#include <algorithm>
#include <keel/options.hpp>

#include "base/values.hpp"
#include "graph/lora.hpp"
#include "store/hub_mapping.hpp"

namespace keel {
namespace {

bool names_weight(std::string const& pattern, std::string const& weight) {
  return matches(pattern, weight) || matches(pattern + ".weight", weight);
}

std::vector<std::string> all_names_of(std::string const& weight,
                                      std::optional<HubMapping> const& mapping) {
  if (!mapping) return {weight};
  auto names = mapping->stored_names(weight);
  names.insert(names.end(), {weight, mapping->loaded_name(weight)});
  if (auto const fused = mapping->find_fused_experts(weight)) names.push_back(fused->name);
  return names;
}

}  // namespace

LoraSpec with_own_targets(LoraSpec lora, Value const& definition, Graph const& graph) {
  if (lora.targets.is_null()) return lora;
  auto const weights = adaptable_weights(graph);
  std::optional<HubMapping> mapping;
  if (!definition["huggingface"].is_null()) mapping.emplace(definition);
  Value::List targets;
  for (auto const& target : items_of(lora.targets)) {
    auto const& pattern = target.text();
    auto const is_named = [&](auto const& name) { return names_weight(pattern, name); };
    auto const ends_so = [&](auto const& name) { return names_weight("*." + pattern, name); };
    auto const found = targets.size();
    if (std::ranges::none_of(weights, is_named)) {
      for (auto const& weight : weights) {
        auto const names = all_names_of(weight, mapping);
        if (std::ranges::any_of(names, is_named) || std::ranges::any_of(names, ends_so))
          targets.push_back(Value(weight).at(target.position()));
      }
    }
    if (targets.size() == found) targets.push_back(target);
  }
  lora.targets = Value::list(targets).at(lora.targets.position());
  return lora;
}

}  // namespace keel
