#pragma once

#include "plan/sharding/sharded_job.hpp"
#include "plan/step/step_graph.hpp"

namespace keel {

/// Leaves in `notes` why a job that asks for packing does not get it.
ShardedJob shard_job(Job job, std::vector<std::string>& notes);

/// Everything that shapes the arithmetic. The passes after it only clone, copy and place.
std::vector<StepGraph> make_stages(ShardedJob const& sharded, Purpose const& purpose);

}  // namespace keel
