#pragma once

#include <utility>

#include "graph/decoding.hpp"
#include "plan/decoding_memory.hpp"
#include "plan/rank/storage.hpp"
#include "plan/step/step_graph.hpp"

namespace keel {

/// Makes the plan that writes texts. Each rank runs the whole model on texts of its own, so all
/// that ranks exchange is the weights that they store in shards.
class DecodingCompiler {
 public:
  /// `job` is as it was before packing. Refuses a model or a layout that cannot write texts.
  DecodingCompiler(Job const& job, ShardedJob const& sharded);

  /// Hands over what `lower` takes.
  StepGraph take_step() { return std::move(step_); }
  /// The plan is still to be allocated.
  std::pair<Plan, DecodingMemory> lower(StepGraph const& step, ShardedJob const& sharded,
                                        Storage const& storage) const;

 private:
  DecodingGraph model_;  // without nodes and tensors, once `step_` has them
  std::size_t own_inputs_;
  StepGraph step_;
};

}  // namespace keel
