#pragma once

#include <filesystem>

#include "store/hub_folder.hpp"
#include "store/transforms.hpp"

namespace keel {

/// The model that a PEFT adapter makes of its base.
struct AdaptedModel {
  Value with;  // the base's, and what the adapter changes: a head, a vocabulary or a tie
  Transforms transforms;
};

/// Reads only the shapes of its matrices. Refuses a tensor that has no place in the base.
AdaptedModel adapted_model(std::filesystem::path const& adapter, HubFolder const& base,
                           Catalog const& catalog);

/// As open_hub_weights, with the adapter's tensors over those of its base.
std::unique_ptr<TensorSource> open_adapter_weights(std::filesystem::path const& adapter,
                                                   HubFolder const& base, Graph const& graph,
                                                   Value const& fresh);

}  // namespace keel
