#pragma once

#include "plan/rank/storage.hpp"
#include "plan/sharding/pipeline_schedule.hpp"
#include "plan/step/step_graph.hpp"

namespace keel {

/// One rank's instructions for a step: the gathering of weights, its stage's segments in the
/// schedule's order, the reductions and, in training, the update. They are written out in full.
Plan lower(StepGraph const& step, ShardedJob const& sharded, PipelineSchedule const& schedule,
           Storage const& storage, Purpose const& purpose);

/// The same, allocated, and with the steady state as a loop if there is one.
Plan lower_and_allocate(StepGraph const& step, ShardedJob const& sharded,
                        PipelineSchedule const& schedule, Storage const& storage,
                        Purpose const& purpose);

}  // namespace keel
