#pragma once

#include "plan/sharding/sharded_job.hpp"
#include "plan/step/step_graph.hpp"

namespace keel {

/// Asks the job's strategy what to keep, and rewrites one stage's backward pass to suit. `peak`
/// gives the device bytes of a rewritten stage.
StepGraph recompute(StepGraph const& stage, ShardedJob const& sharded,
                    std::function<std::int64_t(StepGraph const&)> const& peak);

}  // namespace keel
