#pragma once

#include "comm/world.hpp"
#include "run/experiment/experiment.hpp"

namespace keel {

/// Collective. What a resume must leave unchanged of the spec's `model`.
Value model_identity(Experiment const& experiment, World const& world);

/// Collective. Whether `saved` is how an earlier release identified the experiment's first weights.
bool is_sample_of_first_weights(Value const& saved, Experiment const& experiment,
                                World const& world);

}  // namespace keel
