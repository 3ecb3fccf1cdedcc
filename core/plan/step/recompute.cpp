#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "plan/simulate/node_seconds.hpp"
#include "plan/step/passes.hpp"

namespace keel {
namespace {

/// A stage as strategies see it, and the way back from their choices to its tensors.
class StageView {
 public:
  StageView(StepGraph const& step, ShardedJob const& sharded)
      : step_(step),
        sharded_(sharded),
        coord_(first_coord(sharded.job.mesh.degrees())),
        activation_of_(step.tensors.size(), -1) {
    auto const& graph = sharded.job.graph;
    std::set<std::string> tags;
    for (auto const& node : graph.nodes) tags.insert(node.tags.begin(), node.tags.end());
    problem.options = sharded.job.recompute.strategy.options;
    problem.tags.assign(tags.begin(), tags.end());
    problem.layers = graph.layers;
    problem.stages = sharded.mesh_layout.stages;
    problem.chunks_per_stage = (sharded.mesh_layout.chunks + problem.stages - 1) / problem.stages;

    for (auto const& transfer : step.transfers) {
      if (!transfer.backward && std::ranges::any_of(step.nodes, [&](auto const& node) {
            return node.chunk == transfer.to_chunk;
          })) {
        add_activation(transfer.to, -1);
      }
    }
    for (auto const& node : step.nodes) add_node(node);
    for (auto const& transfer : step.transfers) {
      if (auto const sent = activation_of_[transfer.from]; sent >= 0) {
        problem.activations[sent].leaves_layer = true;
      }
    }
  }

  /// The strategy's choice, for each tensor of the step.
  RecomputeChoice by_tensor(RecomputeChoice const& choice) const {
    auto const& spec = sharded_.job.recompute;
    auto const saves_input = saved_block_inputs(trace(choice).needed);
    RecomputeChoice all(step_.tensors.size());
    for (std::size_t index = 0; index < choice.size(); ++index) {
      auto& policy = all[tensors_[index]] = choice[index];
      if (policy.recompute || !saves_input[index]) continue;
      if (policy.space == Space::device) policy.space = spec.offload;
      if (policy.partition.empty()) policy.partition = spec.partition;
    }
    return all;
  }

  struct Replays {
    std::vector<bool> needed;  // the activations that backward or a replay reads
    double flops = 0;
  };

  Replays trace(RecomputeChoice const& choice) const {
    check(choice);
    Replays replays;
    auto& needed = replays.needed;
    for (auto const& activation : problem.activations)
      needed.push_back(activation.read_by_backward);
    for (auto node = problem.nodes.rbegin(); node != problem.nodes.rend(); ++node) {
      auto const is_missing = [&](int output) {
        return needed[output] && choice[output].recompute;
      };
      if (std::ranges::none_of(node->outputs, is_missing)) continue;
      replays.flops += node->flops;
      for (auto const input : node->inputs) needed[input] = true;
    }
    return replays;
  }

  RecomputeProblem problem;
  std::vector<StepNode const*> nodes;  // the problem's

 private:
  /// Where backward does without a block's input, what the block made of it is saved in its place,
  /// as with a norm whose gradient works from its output.
  std::vector<bool> saved_block_inputs(std::vector<bool> const& needed) const {
    auto saved = enters_block_;
    auto const is_dropped = [&](int input) { return enters_block_[input] && !needed[input]; };
    for (auto const& node : problem.nodes) {
      if (node.layer < 0 || std::ranges::none_of(node.inputs, is_dropped)) continue;
      for (auto const output : node.outputs) saved[output] = true;
    }
    return saved;
  }

  void check(RecomputeChoice const& choice) const {
    auto const& name = sharded_.job.recompute.strategy.def->name;
    if (choice.size() != problem.activations.size()) {
      throw InputError(fmt::format("recompute strategy '{}' gave {} policies for {} activations.",
                                   name, choice.size(), problem.activations.size()));
    }
    for (std::size_t index = 0; index < choice.size(); ++index) {
      if (!choice[index].recompute || problem.activations[index].node >= 0) continue;
      throw InputError(
          fmt::format("recompute strategy '{}' recomputes {}, which another pipeline "
                      "chunk made.",
                      name, problem.activations[index].name));
    }
  }

  int add_activation(TensorId tensor, int node) {
    auto const& described = step_.tensors[tensor];
    auto const local = box_of(described.type.shape, described.placements, coord_).shape;
    problem.activations.push_back({described.name, bytes({described.type.dtype, local}), node});
    tensors_.push_back(tensor);
    enters_block_.push_back(false);
    return activation_of_[tensor] = static_cast<int>(tensors_.size()) - 1;
  }

  void add_node(StepNode const& node) {
    auto const& origin = *node.origin;
    ForwardNode view{node.label, origin.tags, origin.layer};
    for (auto const input : node.inputs) {
      auto const index = activation_of_[input];
      if (index < 0) continue;
      auto& activation = problem.activations[index];
      bool const crosses =
          activation.node < 0 || problem.nodes[activation.node].layer != origin.layer;
      bool const is_forward_work = !node.in_backward() || node.is_forward_op();
      activation.read_by_backward = activation.read_by_backward || node.in_backward();
      activation.leaves_layer = activation.leaves_layer || (is_forward_work && crosses);
      if (is_forward_work && crosses && origin.layer >= 0) enters_block_[index] = true;
      view.inputs.push_back(index);
    }
    if (node.in_backward() || node.is<work::Tally>()) return;
    view.flops = cost_of(node, sharded_, coord_).flops;
    for (auto const output : node.outputs) {
      view.outputs.push_back(add_activation(output, static_cast<int>(problem.nodes.size())));
    }
    problem.nodes.push_back(std::move(view));
    nodes.push_back(&node);
  }

  StepGraph const& step_;
  ShardedJob const& sharded_;
  MeshCoord coord_;
  std::vector<int> activation_of_;  // for each tensor
  std::vector<TensorId> tensors_;   // for each activation
  std::vector<bool> enters_block_;  // likewise
};

}  // namespace

StepGraph recompute(StepGraph const& stage, ShardedJob const& sharded,
                    std::function<std::int64_t(StepGraph const&)> const& peak) {
  auto const step = join_neighbours(stage, sharded, Joined::gradients);
  StageView view(step, sharded);
  auto const rewrite = [&](RecomputeChoice const& choice) {
    auto rewritten = apply_choice(step, view.by_tensor(choice), sharded);
    rewritten = join_neighbours(std::move(rewritten), sharded, Joined::forward_ops);
    return separate_weight_gradients(std::move(rewritten), sharded);
  };
  view.problem.peak = [&](RecomputeChoice const& choice) { return peak(rewrite(choice)); };
  view.problem.flops = [&](RecomputeChoice const& choice) { return view.trace(choice).flops; };
  view.problem.seconds = [&](Value const& machine) {
    return node_seconds(view.nodes, step, sharded, machine);
  };
  return rewrite(sharded.job.recompute.strategy.def->choose(view.problem));
}

}  // namespace keel
