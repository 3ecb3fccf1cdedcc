#pragma once

#include "plan/sharding/sharded_job.hpp"
#include "plan/step/step_graph.hpp"

namespace keel {

/// The instructions that take most of a node's time on a stage's first rank, with sizes but no
/// memory. `document_length` is that of packed documents, if they are not full.
std::vector<Instruction> stand_ins(StepNode const& node, StepGraph const& step,
                                   ShardedJob const& sharded,
                                   std::optional<std::int64_t> document_length = {});

/// What each node takes on a stage's first rank if nothing overlaps with it. `machine` names a
/// profile, as an option of a spec.
std::vector<double> node_seconds(std::vector<StepNode const*> const& nodes, StepGraph const& step,
                                 ShardedJob const& sharded, Value const& machine);

}  // namespace keel
