#pragma once

#include <functional>

#include "plan/sharding/sharded_job.hpp"
#include "plan/step/step_graph.hpp"

namespace keel {

/// The nodes of the model that a purpose needs, with sinks for the loss, the metrics or the logits.
StepGraph forward_pass(ShardedJob const& sharded, Purpose const& purpose);

/// What tells the kernels that total, count and seed a Mean which of its items count.
Value counting_attrs(Graph const& graph, Mean const& mean);

/// What backward divides the loss by while the true count is unknown: the items that a step has if
/// all count. Null if they are counted beforehand.
Value nominal_items(ShardedJob const& sharded);

/// Appends the backward pass. Tensors are still whole.
StepGraph differentiate(StepGraph step, ShardedJob const& sharded);

/// Gives every tensor its placements, and inserts the changes of placement that nodes need.
StepGraph shard(StepGraph const& step, ShardedJob const& sharded);

/// Lets one kernel do the work of two where its op allows: biases, and sums of gradients.
StepGraph fuse(StepGraph step);

enum class Joined { gradients, forward_ops };

/// On a GPU, gives two neighbours A and B one kernel, if B's first input is A's first input or its
/// only output, and the catalog has one of these. Both get A's inputs and then B's others.
///   A.then.B  writes A's output and B's, and has B's attrs and scratch.
///   A.into.B  writes only B's, and has A's.
/// Forward ops are joined after recompute has chosen, so their kernels must change no bit.
StepGraph join_neighbours(StepGraph step, ShardedJob const& sharded, Joined which);

/// Makes a TokenLoop of each head with its gradients, or leaves a note that says why not. A head
/// whose gradients wait for a reducer gets two: its forward nodes, and later a replay with its
/// gradients.
StepGraph make_token_loops(StepGraph step, ShardedJob const& sharded, Purpose const& purpose);

/// Asks the job's strategy what to keep, and rewrites one stage's backward pass to suit. `peak`
/// gives the device bytes of a rewritten stage.
StepGraph recompute(StepGraph const& stage, ShardedJob const& sharded,
                    std::function<std::int64_t(StepGraph const&)> const& peak);

/// Makes backward get each forward tensor as its policy says: by a replay just before it is needed,
/// or from the slices and copies that forward left. It only clones, copies and slices, so no bit
/// changes. `choice` has an entry for each tensor.
StepGraph apply_choice(StepGraph const& step, RecomputeChoice const& choice,
                       ShardedJob const& sharded);

/// Gives the nodes of a stage that nobody waits for the phase of weight gradients, and puts them
/// last if the layout runs that phase apart.
StepGraph separate_weight_gradients(StepGraph step, ShardedJob const& sharded);

/// One graph for each pipeline stage, joined by transfers.
std::vector<StepGraph> cut_into_stages(StepGraph step, ShardedJob const& sharded);

/// What a node's kernel costs on one rank.
struct Cost {
  double flops = 0;
  std::int64_t scratch_bytes = 0;
  std::function<double(std::int64_t)> flops_for_documents = {};  // as in a Signature
};
/// Cuts a part of the tokens out of each operand's type.
using Narrow = std::function<void(TensorType&)>;

Cost cost_of(StepNode const& node, ShardedJob const& sharded, MeshCoord const& coord,
             Narrow const& narrow = {});

/// The variant of a node's kernel that suits a rank's shapes.
KernelChoice choice_of(StepNode const& node, ShardedJob const& sharded, MeshCoord const& coord,
                       Narrow const& narrow = {});

}  // namespace keel
