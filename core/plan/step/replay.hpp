#pragma once

#include <vector>

#include "plan/design/design.hpp"
#include "plan/step/step_graph.hpp"

namespace keel {

/// Makes backward get each forward tensor as its fate says: by a replay just before it is needed,
/// or from the slices and copies that forward left. It only clones, copies and slices, so no bit
/// changes. `fates` has an entry for each tensor.
StepGraph apply_fates(StepGraph const& step, std::vector<Fate> const& fates, Design const& design);

}  // namespace keel
