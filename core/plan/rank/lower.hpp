#pragma once

#include "plan/rank/storage.hpp"
#include "plan/sharding/pipeline_schedule.hpp"
#include "plan/step/step_graph.hpp"

namespace keel {

struct Lowered {
  Plan plan;
  int update_begins = 0;
};

/// One rank's instructions for a step: the gathering of weights, its stage's segments in the
/// schedule's order, the reductions and, in training, the update. They are written out in full.
Lowered lower(StepGraph const& step, ShardedJob const& sharded, PipelineSchedule const& schedule,
              Storage const& storage, Purpose purpose);

/// The same, allocated, and with the steady state as a loop if there is one.
Lowered lower_and_allocate(StepGraph const& step, ShardedJob const& sharded,
                           PipelineSchedule const& schedule, Storage const& storage,
                           Purpose purpose);

}  // namespace keel
