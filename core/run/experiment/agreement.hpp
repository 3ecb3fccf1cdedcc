#pragma once

#include "comm/world.hpp"
#include "run/experiment/experiment.hpp"

namespace keel {

/// Collective, like the next. An InputError unless all ranks have the same spec, model and plugins.
void require_same_spec(Experiment const& experiment, World const& world);
void require_same(Value const& mine, World const& world);

}  // namespace keel
