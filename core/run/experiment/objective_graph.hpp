#pragma once

#include "run/experiment/model_source.hpp"

namespace keel {

/// The model with the spec's objective, or else with its own task as that. `seq` is data.seq_len.
Graph objective_graph(ModelSource const& model, Spec const& spec, std::int64_t batch,
                      std::optional<std::int64_t> seq, Catalog const& catalog);

}  // namespace keel
