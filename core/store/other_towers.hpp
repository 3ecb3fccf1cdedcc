#pragma once

#include "store/tensor_files.hpp"

// Exports of a model that is one tower of its folder; see store/hub_tower.hpp.
namespace keel {

/// The tensors of the model's base that belong to its other towers, each to be copied as it is.
/// Quantised ones are decoded to `dtype`, since an export's config names no quantisation.
std::vector<Outgoing> other_towers(TrainedModel const& model, DType dtype);

/// The same weights, as a model of the family that has no other towers.
TrainedModel without_other_towers(TrainedModel model);

}  // namespace keel
