#pragma once

#include <keel/graph.hpp>

#include "spec/spec.hpp"

namespace keel {

/// Gives each targeted linear NAME the parameters NAME.lora_A.weight [rank, inputs...] and
/// NAME.lora_B.weight [features..., rank], and freezes all others but those that match `fresh`
/// (patterns, or null). The linear then acts as weight + alpha / rank × B A.
Graph add_lora(Graph const& model, LoraSpec const& lora, Value const& fresh,
               Catalog const& catalog);

/// The names of the weights that could be targets.
std::vector<std::string> adaptable_weights(Graph const& model);

/// For a parameter of LoRA, the linear that it belongs to.
std::optional<std::string> lora_target(std::string const& parameter);

}  // namespace keel
