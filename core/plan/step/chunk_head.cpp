#include <algorithm>

#include "graph/queries.hpp"
#include "plan/step/passes.hpp"

namespace keel {
namespace {

using Kind = StepNode::Kind;

/// Moves the forward nodes that do not depend on the head before it, and returns its new index.
int clear_the_way(StepGraph& step, int head) {
  std::vector<bool> depends(step.tensors.size(), false);
  std::vector<StepNode> dependent;
  auto next = step.nodes.begin() + head;
  for (auto node = next; node != step.nodes.end() && !node->backward; ++node) {
    auto const is_dependent = [&](TensorId input) { return depends[input]; };
    if (dependent.empty() || std::any_of(node->inputs.begin(), node->inputs.end(), is_dependent)) {
      for (auto const output : node->outputs) depends[output] = true;
      dependent.push_back(*node);
    } else {
      *next++ = *node;
    }
  }
  std::move(dependent.begin(), dependent.end(), next);
  return static_cast<int>(next - step.nodes.begin());
}

/// Whether a tensor has the same tokens on each rank as the head's result, or none at all.
bool lines_up(StepTensor const& tensor, StepTensor const& logits) {
  auto const leading = logits.type.leading;
  if (tensor.type.leading == 0) return true;
  auto const token_dim = [&](Placement p) { return p.is_split() && p.dim < leading ? p.dim : -1; };
  return tensor.type.leading == leading &&
         std::equal(logits.type.shape.begin(), logits.type.shape.begin() + leading,
                    tensor.type.shape.begin()) &&
         std::equal(tensor.placements.begin(), tensor.placements.end(), logits.placements.begin(),
                    [&](Placement a, Placement b) { return token_dim(a) == token_dim(b); });
}

/// An op that ranks may split by tokens can as well be split over time.
bool works_token_by_token(Node const& node, Graph const& graph, int leading) {
  auto const site = site_of(graph, node);
  auto const splits = splits_of(*node.op, site, 2);
  for (int dim = 0; dim < leading; ++dim) {
    auto const follows = [dim](Placement placement, TensorType const& type) {
      return placement == (type.leading > 0 ? Placement::split(dim) : Placement::replicated());
    };
    auto const fits = [&](Split const& split) {
      return std::equal(split.inputs.begin(), split.inputs.end(), site.inputs.begin(),
                        site.inputs.end(), follows) &&
             std::equal(split.outputs.begin(), split.outputs.end(), site.outputs.begin(),
                        site.outputs.end(), follows);
    };
    if (site.outputs[0].leading == 0) return false;
    if (site.outputs[0].shape[dim] > 1 && std::none_of(splits.begin(), splits.end(), fits))
      return false;
  }
  return true;
}

bool can_chunk(StepGraph const& step, Graph const& graph, int begin, int end) {
  auto const& head = step.nodes[begin];
  auto const& logits = step.tensors[head.outputs[0]];
  auto const last_readers = step.last_readers();
  if (logits.type.leading == 0) return false;
  for (int index = begin; index < end; ++index) {
    auto const& node = step.nodes[index];
    if (node.chunk != head.chunk || node.kind == Kind::fetch) return false;
    for (auto const input : node.inputs) {
      if (!lines_up(step.tensors[input], logits)) return false;
    }
    for (auto const output : node.outputs) {
      auto const& tensor = step.tensors[output];
      // Without tokens it would hold only the last chunk's share, or count an earlier term again.
      bool const is_shared = step.is_temporary(output) && tensor.type.leading == 0;
      if (!lines_up(tensor, logits)) return false;
      if (is_shared && (last_readers[output] >= end || node.accumulated_output >= 0)) return false;
    }
    bool const is_op = node.kind == Kind::forward || node.kind == Kind::gradient;
    if (is_op && !works_token_by_token(graph.nodes[node.origin], graph, logits.type.leading)) {
      return false;
    }
  }
  return true;
}

}  // namespace

StepGraph chunk_head(StepGraph step, Design const& design) {
  auto const& graph = design.job.graph;
  auto const origin = find_head(graph);
  auto const is_head = [&](StepNode const& node) {
    return node.kind == Kind::forward && node.origin == origin;
  };
  auto const head = std::find_if(step.nodes.begin(), step.nodes.end(), is_head);
  if (head == step.nodes.end()) return step;

  int const begin = clear_the_way(step, static_cast<int>(head - step.nodes.begin()));
  int end = begin;
  for (int index = begin; index < std::ssize(step.nodes); ++index) {
    auto const& node = step.nodes[index];
    if (!node.backward || (node.kind == Kind::gradient && node.origin == origin)) end = index + 1;
  }
  // Terms of a weight's gradient follow their producer at once, and have to be added chunk by
  // chunk.
  auto const producers = step.producers();
  auto const finishes_a_term = [&](StepNode const& node) {
    return (node.kind == Kind::convert || node.kind == Kind::reshard) &&
           step.tensors[node.inputs[0]].type.leading == 0 && producers[node.inputs[0]] >= begin;
  };
  while (end < std::ssize(step.nodes) && finishes_a_term(step.nodes[end])) ++end;
  if (!can_chunk(step, graph, begin, end)) return step;

  bool const trains = step.nodes.back().backward;
  for (int index = begin; index < end; ++index) {
    step.nodes[index].in_head = true;
    step.nodes[index].backward = trains;
  }
  return step;
}

}  // namespace keel
