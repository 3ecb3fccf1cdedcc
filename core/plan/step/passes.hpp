#pragma once

#include "plan/design/design.hpp"
#include "plan/step/step_graph.hpp"

namespace keel {

/// The nodes of the model that a purpose needs, with sinks for the loss, the metrics or the logits.
StepGraph forward_pass(Design const& design, Purpose purpose);

/// The number of items in a step's loss if all of them count.
std::int64_t nominal_items(Job const& job);

/// Appends the backward pass. Tensors are still whole.
StepGraph differentiate(StepGraph step, Design const& design);

/// Gives every tensor its placements, and inserts the changes of placement that nodes need.
StepGraph shard(StepGraph const& step, Design const& design);

/// Lets one kernel do the work of two where its op allows: biases, and sums of gradients.
StepGraph fuse(StepGraph step, Design const& design);

/// Marks the nodes from the head to its gradients, so that they run on one chunk of tokens at a
/// time.
StepGraph chunk_head(StepGraph step, Design const& design);

/// One graph for each pipeline stage, joined by transfers.
std::vector<StepGraph> cut_into_stages(StepGraph step, Design const& design);

/// What a node's kernel costs on one rank.
struct Cost {
  double flops = 0;
  std::int64_t scratch_bytes = 0;
};
Cost cost_of(StepNode const& node, Design const& design, Seat const& seat);

/// The same for a part of the tokens, which `narrow` cuts out of each operand's type.
Cost cost_of(StepNode const& node, Design const& design, Seat const& seat,
             std::function<void(TensorType&)> const& narrow);

}  // namespace keel
