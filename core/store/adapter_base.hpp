#pragma once

#include <set>
#include <string>

#include "store/hub_export.hpp"

namespace keel {

/// Throws an InputError unless the base with an adapter is the trained model. The adapter carries
/// LoRA's matrices and the parameters `carried` of `graph`.
void check_adapter_base(TrainedModel const& model, Graph const& graph,
                        std::set<std::string> const& carried, Catalog const& catalog);

}  // namespace keel
