#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "plan/step/passes.hpp"

namespace keel {
namespace {

int axis_named(Mesh const& mesh, std::string const& name) {
  for (int axis = 0; axis < std::ssize(mesh.axes); ++axis) {
    if (mesh.axes[axis].name == name) return axis;
  }
  throw InputError(
      fmt::format("recompute partitions over '{}', which is not under `parallel`.", name));
}

/// The dimension whose largest slice is the smallest share of the tensor, or -1 if none can be cut.
int dimension_to_cut(StepTensor const& tensor, int axis, std::vector<int> const& degrees) {
  if (degrees[axis] == 1 || tensor.placements[axis] != Placement::replicated()) return -1;
  auto const local = box_of(tensor.type.shape, tensor.placements, first_coord(degrees)).shape;
  int best = -1;
  double least = 1;
  for (int dim = 0; dim < std::ssize(local); ++dim) {
    auto const cuts = [&](Placement other) { return other == Placement::split(dim); };
    if (std::ranges::any_of(tensor.placements, cuts) || local[dim] < degrees[axis]) {
      continue;
    }
    auto const slice = (local[dim] + degrees[axis] - 1) / degrees[axis];
    if (auto const share = static_cast<double>(slice) / local[dim]; share < least) {
      least = share;
      best = dim;
    }
  }
  return best;
}

class Rewriter {
 public:
  Rewriter(StepGraph const& step, RecomputeChoice const& choice, ShardedJob const& sharded)
      : step_(step),
        choice_(choice),
        sharded_(sharded),
        result_(step.without_nodes()),
        producers_(step.producers()),
        last_forward_use_(step.tensors.size(), -1),
        restored_(step.tensors.size(), -1) {}

  StepGraph run() && {
    for (int index = 0; index < std::ssize(step_.nodes); ++index) {
      auto const& node = step_.nodes[index];
      if (node.in_backward()) {
        rewrite(node);
        continue;
      }
      for (auto const input : node.inputs) last_forward_use_[input] = index;
      for (auto const output : node.outputs) last_forward_use_[output] = index;
    }
    for (int index = 0; index < std::ssize(step_.nodes) && !step_.nodes[index].in_backward();
         ++index) {
      result_.nodes.push_back(step_.nodes[index]);
      append(after_forward_[index]);
    }
    for (int index = 0; index < std::ssize(backward_); ++index) {
      append(before_backward_[index]);
      result_.nodes.push_back(std::move(backward_[index]));
    }
    return std::move(result_);
  }

 private:
  void append(std::vector<StepNode>& nodes) {
    std::move(nodes.begin(), nodes.end(), std::back_inserter(result_.nodes));
  }

  void rewrite(StepNode const& node) {
    auto const layer = std::pair(node.chunk, node.origin->layer);
    if (layer != layer_) {
      auto const here = static_cast<int>(backward_.size());
      prefetch_at_ = layer.first == layer_.first ? layer_begins_ : here;
      layer_begins_ = here;
      layer_ = layer;
    }
    // A token loop's nodes must stay together, so all that they need comes back before the first.
    if (node.token_loop >= 0 &&
        (backward_.empty() || backward_.back().token_loop != node.token_loop)) {
      for (auto const& other : step_.nodes) {
        if (other.token_loop != node.token_loop) continue;
        for (auto const input : other.inputs) restore(input);
      }
    }
    auto copy = node;
    for (auto& input : copy.inputs) input = restore(input);
    backward_.push_back(std::move(copy));
  }

  bool must_replay(TensorId tensor) const {
    return choice_[tensor].recompute && restored_[tensor] < 0;
  }

  // No recursion: a strategy may replay a chain as long as the model.
  TensorId restore(TensorId wanted) {
    for (std::vector stack{wanted}; !stack.empty();) {
      if (!must_replay(stack.back())) {
        stack.pop_back();
        continue;
      }
      auto const& node = step_.nodes[producers_[stack.back()]];
      auto const missing =
          std::ranges::find_if(node.inputs, [&](TensorId input) { return must_replay(input); });
      if (missing != node.inputs.end()) {
        stack.push_back(*missing);
      } else {
        replay(node);
      }
    }
    return bring_back(wanted);
  }

  void replay(StepNode node) {
    for (auto& input : node.inputs) input = bring_back(input);
    for (auto& output : node.outputs) {
      auto const clone = result_.add_like(output);
      if (choice_[output].recompute) restored_[output] = clone;
      output = clone;
    }
    node.phase = Phase::input_gradient;
    node.replay = true;
    backward_.push_back(std::move(node));
  }

  TensorId bring_back(TensorId tensor) {
    if (restored_[tensor] >= 0) return restored_[tensor];
    auto const& policy = choice_[tensor];
    if (policy == Fate{} || last_forward_use_[tensor] < 0) return tensor;

    auto const& last_user = step_.nodes[last_forward_use_[tensor]];
    auto const& mesh = sharded_.job.mesh;
    auto const axis = policy.partition.empty() ? -1 : axis_named(mesh, policy.partition);
    auto const dim = axis < 0 ? -1 : dimension_to_cut(step_.tensors[tensor], axis, mesh.degrees());
    auto current = tensor;
    auto const change = [&](decltype(StepNode::work) const& work, Phase phase,
                            std::vector<StepNode>& into) -> StepTensor& {
      auto const next = result_.add_like(current);
      into.push_back(StepNode{
          .work = work,
          .label = step_.tensors[tensor].name + ":saved",
          .inputs = {current},
          .outputs = {
              next}}.beside(last_user));
      into.back().phase = phase;
      return result_.tensors[current = next];
    };
    auto& saving = after_forward_[last_forward_use_[tensor]];
    work::Reshard const reshard{axis};
    if (dim >= 0) change(reshard, Phase::forward, saving).placements[axis] = Placement::split(dim);
    if (policy.space != Space::device) {
      change(work::Move{}, Phase::forward, saving).space = policy.space;
      change(work::Move{}, Phase::input_gradient, before_backward_[prefetch_point()]);
    }
    if (dim >= 0) {
      change(reshard, Phase::input_gradient, backward_).placements[axis] = Placement::replicated();
    }
    return restored_[tensor] = current;
  }

  /// One layer ahead, but never inside a token loop.
  int prefetch_point() const {
    auto point = prefetch_at_;
    while (point > 0 && point < std::ssize(backward_) && backward_[point].token_loop >= 0 &&
           backward_[point - 1].token_loop == backward_[point].token_loop) {
      --point;
    }
    return point;
  }

  StepGraph const& step_;
  RecomputeChoice const& choice_;
  ShardedJob const& sharded_;
  StepGraph result_;
  std::vector<int> producers_;
  std::vector<int> last_forward_use_;
  std::vector<TensorId> restored_;
  std::vector<StepNode> backward_;
  std::map<int, std::vector<StepNode>> after_forward_;
  std::map<int, std::vector<StepNode>> before_backward_;
  std::pair<int, int> layer_{-1, -1};  // the chunk and layer that backward is in
  int layer_begins_ = 0;
  int prefetch_at_ = 0;
};

}  // namespace

StepGraph apply_choice(StepGraph const& step, RecomputeChoice const& choice,
                       ShardedJob const& sharded) {
  return Rewriter(step, choice, sharded).run();
}

}  // namespace keel
