#include <algorithm>

#include "plan/step/passes.hpp"

namespace keel {

StepGraph separate_weight_gradients(StepGraph step, ShardedJob const& sharded) {
  // What another stage, the host or a token loop waits for, and all that leads to it, cannot be put
  // off.
  std::vector<bool> urgent(step.tensors.size(), false);
  for (auto const& transfer : step.transfers) urgent[transfer.from] = true;
  for (auto node = step.nodes.rbegin(); node != step.nodes.rend() && node->in_backward(); ++node) {
    bool const is_urgent =
        node->token_loop >= 0 || node->is<work::Fetch>() ||
        std::any_of(node->outputs.begin(), node->outputs.end(),
                    [&](TensorId output) { return step.is_temporary(output) && urgent[output]; });
    node->phase = is_urgent ? Phase::input_gradient : Phase::weight_gradient;
    for (auto const input : node->inputs) urgent[input] = urgent[input] || is_urgent;
  }
  if (sharded.mesh_layout.runs_halves_apart) {
    std::stable_partition(step.nodes.begin(), step.nodes.end(), [](StepNode const& node) {
      return node.phase != Phase::weight_gradient;
    });
  }
  return step;
}

}  // namespace keel
