#pragma once

#include "plan/simulate/typical_step.hpp"

namespace keel {

class Experiment;

/// Of the first steps. Empty if the examples are all full, or the data is not here.
ExampleSizes example_sizes(Experiment const& experiment);

}  // namespace keel
