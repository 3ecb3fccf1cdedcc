#include <algorithm>
#include <optional>

#include "plan/step/passes.hpp"

namespace keel {
namespace {

bool is_among(std::vector<TensorId> const& tensors, TensorId tensor) {
  return std::ranges::find(tensors, tensor) != tensors.end();
}

class Joiner {
 public:
  Joiner(StepGraph const& step, ShardedJob const& sharded, Joined which)
      : step_(step), sharded_(sharded), which_(which), last_readers_(step.last_readers()) {}

  /// One node for the one at `index` and the next, if there is a kernel for both.
  std::optional<StepNode> join(int index) const {
    auto const& first = step_.nodes[index];
    auto const& second = step_.nodes[index + 1];
    bool const run_together = first.chunk == second.chunk && first.phase == second.phase;
    if (!is_candidate(first) || !is_candidate(second) || !run_together) return std::nullopt;
    auto const between = first.outputs[0];
    bool const reads_result = second.inputs[0] == between;
    if (!reads_result && second.inputs[0] != first.inputs[0]) return std::nullopt;

    auto const has_kernel = [&](char const* word) {
      return sharded_.job.catalog->kernels.contains(first.kernel + word + second.kernel);
    };
    bool const drops = has_kernel(".into.") && reads_result && last_readers_[between] == index + 1;
    bool const keeps = has_kernel(".then.") && (!reads_result || stretches_nothing(first));
    if (!drops && !keeps) return std::nullopt;

    StepNode both = drops ? first : second;
    both.kernel = first.kernel + (drops ? ".into." : ".then.") + second.kernel;
    both.inputs = first.inputs;
    both.inputs.insert(both.inputs.end(), second.inputs.begin() + 1, second.inputs.end());
    both.outputs = second.outputs;
    if (!drops) both.outputs.insert(both.outputs.begin(), between);
    if (is_among(both.inputs, between) || is_among(second.outputs, between)) return std::nullopt;
    return both;
  }

 private:
  /// A token loop's rows may be padded, which not every kernel honours. Replays stay apart, so that
  /// a profile lists each node that a strategy has named.
  bool is_candidate(StepNode const& node) const {
    bool const is_wanted =
        which_ == Joined::gradients ? node.gradient() != nullptr : node.is_forward_op();
    return is_wanted && !node.replay && node.token_loop < 0 && node.accumulated_output < 0 &&
           !node.inputs.empty();
  }

  bool stretches_nothing(StepNode const& node) const {
    auto const& result = step_.tensors[node.outputs[0]];
    return std::ranges::all_of(node.inputs, [&](TensorId input) {
      auto const& operand = step_.tensors[input];
      return operand.type == result.type && operand.placements == result.placements;
    });
  }

  StepGraph const& step_;
  ShardedJob const& sharded_;
  Joined which_;
  std::vector<int> last_readers_;
};

}  // namespace

StepGraph join_neighbours(StepGraph step, ShardedJob const& sharded, Joined which) {
  if (sharded.job.target.kind != Target::Kind::cuda) return step;
  Joiner const joiner(step, sharded, which);
  std::vector<StepNode> nodes;
  for (int index = 0; index < std::ssize(step.nodes); ++index) {
    auto both = index + 1 < std::ssize(step.nodes) ? joiner.join(index) : std::nullopt;
    if (both) ++index;
    nodes.push_back(std::move(both ? *both : step.nodes[index]));
  }
  step.nodes = std::move(nodes);
  return step;
}

}  // namespace keel
