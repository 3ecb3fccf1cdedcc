#pragma once

#include "comm/world.hpp"
#include "run/experiment/experiment.hpp"

namespace keel {

/// Collective. The `stated` keys of `model`, with what they name in the place of its name.
Value model_identity(Value const& stated, Experiment const& experiment, World const& world);

/// Collective. Whether `saved` is how an earlier release identified the experiment's first weights.
bool is_sample_of_first_weights(Value const& saved, Experiment const& experiment,
                                World const& world);

}  // namespace keel
