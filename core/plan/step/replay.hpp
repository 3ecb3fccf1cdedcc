#pragma once

#include <vector>

#include "plan/sharding/sharded_job.hpp"
#include "plan/step/step_graph.hpp"

namespace keel {

/// Makes backward get each forward tensor as its policy says: by a replay just before it is needed,
/// or from the slices and copies that forward left. It only clones, copies and slices, so no bit
/// changes. `choice` has an entry for each tensor.
StepGraph apply_choice(StepGraph const& step, RecomputeChoice const& choice,
                       ShardedJob const& sharded);

}  // namespace keel
