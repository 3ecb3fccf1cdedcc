#include <algorithm>
#include <optional>

#include "plan/step/passes.hpp"

namespace keel {
namespace {

/// A token loop's rows may be padded, which not every kernel honours. Replays stay apart, so that a
/// profile lists each node that a strategy has named.
bool may_join(StepNode const& node, Joined which) {
  bool const is_wanted =
      which == Joined::gradients ? node.gradient() != nullptr : node.is_forward_op();
  return is_wanted && !node.replay && node.token_loop < 0 && node.accumulated_output < 0 &&
         !node.inputs.empty();
}

bool stretches_nothing(StepGraph const& step, StepNode const& node) {
  auto const& result = step.tensors[node.outputs[0]];
  return std::ranges::all_of(node.inputs, [&](TensorId input) {
    auto const& operand = step.tensors[input];
    return operand.type == result.type && operand.placements == result.placements;
  });
}

/// One node for the one at `index` and the next, if there is a kernel for both.
std::optional<StepNode> joined_with_next(StepGraph const& step, int index, Joined which,
                                         std::vector<int> const& last_readers,
                                         Catalog const& catalog) {
  if (index + 1 == std::ssize(step.nodes)) return std::nullopt;
  auto const& first = step.nodes[index];
  auto const& second = step.nodes[index + 1];
  bool const run_together = first.may_share_a_kernel(second) && first.phase == second.phase;
  if (!may_join(first, which) || !may_join(second, which) || !run_together) return std::nullopt;
  auto const between = first.outputs[0];
  bool const reads_result = second.inputs[0] == between;
  if (!reads_result && second.inputs[0] != first.inputs[0]) return std::nullopt;

  auto const has_kernel = [&](char const* word) {
    return catalog.kernels.contains(first.kernel + word + second.kernel);
  };
  bool const drops = has_kernel(".into.") && reads_result && last_readers[between] == index + 1;
  bool const keeps = has_kernel(".then.") && (!reads_result || stretches_nothing(step, first));
  if (!drops && !keeps) return std::nullopt;

  StepNode both = drops ? first : second;
  both.kernel = first.kernel + (drops ? ".into." : ".then.") + second.kernel;
  both.inputs = first.inputs;
  both.inputs.insert(both.inputs.end(), second.inputs.begin() + 1, second.inputs.end());
  both.outputs = second.outputs;
  if (!drops) both.outputs.insert(both.outputs.begin(), between);
  if (std::ranges::count(both.inputs, between) + std::ranges::count(second.outputs, between) > 0)
    return std::nullopt;
  return both;
}

}  // namespace

StepGraph join_neighbours(StepGraph step, ShardedJob const& sharded, Joined which) {
  if (sharded.job.target.kind != Target::Kind::cuda) return step;
  auto const last_readers = step.last_readers();
  std::vector<StepNode> nodes;
  for (int index = 0; index < std::ssize(step.nodes); ++index) {
    auto both = joined_with_next(step, index, which, last_readers, *sharded.job.catalog);
    if (both) ++index;
    nodes.push_back(std::move(both ? *both : step.nodes[index]));
  }
  step.nodes = std::move(nodes);
  return step;
}

}  // namespace keel
