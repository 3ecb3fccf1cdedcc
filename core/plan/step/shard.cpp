#include <algorithm>
#include <map>

#include "plan/sharding/leaves.hpp"
#include "plan/step/passes.hpp"

namespace keel {
namespace {

bool splits_the_same(Placement a, Placement b) { return a.is_split() && a == b; }

/// A partial output is complete by the time that backward reads it, and so is its gradient.
Placements completed(Placements placements) {
  for (auto& placement : placements) {
    if (placement.is_partial()) placement = Placement::replicated();
  }
  return placements;
}

class Sharder {
 public:
  Sharder(StepGraph const& step, ShardedJob const& sharded)
      : mesh_(sharded.job.mesh),
        sharding_(sharded.sharding),
        same_bits_(sharded.job.batching.same_bits),
        current_(step.tensors.size()) {
    result_.tensors = step.tensors;
    for (TensorId id = 0; id < std::ssize(step.tensors); ++id) {
      current_[id] = id;
      auto& tensor = result_.tensors[id];
      tensor.placements = Placements(sharding_.fed.size());
      if (tensor.kind == StepTensor::Kind::input) tensor.placements = sharding_.fed;
      if (tensor.kind == StepTensor::Kind::parameter) tensor.placements = sharding_.tensors[id];
      if (tensor.kind == StepTensor::Kind::parameter_gradient) {
        tensor.placements = sharded.buckets.gradient_placements[tensor.index];
      }
    }
    for (auto const& node : step.nodes) place(node);
  }

  StepGraph take() && { return std::move(result_); }

 private:
  Placements& placements(TensorId tensor) { return result_.tensors[tensor].placements; }

  TensorId change(TensorId tensor, int axis, Placement to, StepNode const& reader) {
    auto const key = std::tuple(tensor, axis, to.kind, to.dim, reader.chunk);
    if (auto const found = changed_.find(key); found != changed_.end()) return found->second;
    return changed_[key] = add_reshard(tensor, axis, to, reader);
  }

  TensorId add_reshard(TensorId tensor, int axis, Placement to, StepNode const& reader) {
    auto const output = result_.add_like(tensor);
    placements(output)[axis] = to;
    auto node = StepNode{
        .work = work::Reshard{axis},
        .label = result_.tensors[tensor].name,
        .inputs = {tensor},
        .outputs = {
            output}}.beside(reader);
    auto place = result_.nodes.end();
    if (mesh_.axes[axis].layout->splits_tokens && reader.origin->layer >= 0) {
      place = earliest_place(node);
      bool const is_integer = result_.tensors[tensor].type.dtype == DType::i32;
      if (placements(tensor)[axis].is_split() && to == Placement::replicated() && !is_integer)
        gathered_[output] = {tensor, axis};
    }
    result_.nodes.insert(place, std::move(node));
    return output;
  }

  /// Within its layer and segment, so that its message travels under the work up to its reader.
  std::vector<StepNode>::iterator earliest_place(StepNode const& reshard) {
    auto const must_precede = [&](StepNode const& node) {
      return node.origin->layer != reshard.origin->layer || node.chunk != reshard.chunk ||
             node.in_backward() != reshard.in_backward() ||
             std::ranges::count(node.outputs, reshard.inputs[0]) > 0;
    };
    return std::find_if(result_.nodes.rbegin(), result_.nodes.rend(), must_precede).base();
  }

  /// Keeping other ranks' tokens for backward would take memory that more ranks do not shrink.
  TensorId saved_or_gathered_again(TensorId operand, StepNode const& reader) {
    auto const found = gathered_.find(operand);
    if (found == gathered_.end()) return operand;
    auto const [own, axis] = found->second;
    return add_reshard(own, axis, Placement::replicated(), reader);
  }

  TensorId convert(TensorId tensor, Placements const& target, StepNode const& reader) {
    int const axes = static_cast<int>(target.size());
    for (int axis = 0; axis < axes; ++axis) {
      auto const from = placements(tensor)[axis];
      if (from == target[axis]) continue;
      if (same_bits_) {
        // The gradient of something made of weights alone stays the leaf's own.
        if (reader.in_backward() && !from.is_split() && !target[axis].is_split()) continue;
        refuse_under_same_bits(mesh_.axes[axis],
                               reader.label + " does not keep to one rank's examples");
      }
      // Inner axes cut this axis's ranges further, so they have to let go of them first.
      for (int inner = axes - 1; inner > axis; --inner) {
        auto const nested = placements(tensor)[inner];
        if (splits_the_same(nested, from) || splits_the_same(nested, target[axis])) {
          tensor = change(tensor, inner, Placement::replicated(), reader);
        }
      }
      tensor = change(tensor, axis, target[axis], reader);
    }
    return tensor;
  }

  /// An input with fewer dimensions, as marks may have, is whole where it has none to split.
  void convert_inputs(StepNode& node, Placements const& target) {
    for (auto& input : node.inputs) {
      if (result_.tensors[input].kind == StepTensor::Kind::count) continue;
      auto own = target;
      for (auto& placement : own) {
        if (placement.dim >= std::ssize(result_.tensors[input].type.shape)) placement = {};
      }
      input = convert(input, own, node);
    }
  }

  void place(StepNode node) {
    for (auto& input : node.inputs) input = current_[input];
    if (node.is_forward_op()) return place_forward(std::move(node));
    if (node.is<work::Op>()) {
      place_gradient(node);
    } else if (auto const* const sum = node.as<work::Sum>()) {
      place_like(node, sum_placements(node, sum->subject));
    } else if (auto const* const seed = node.as<work::Seed>()) {
      place_like(node, sharding_.tensors[seed->subject]);
    } else if (node.is<work::Fetch>()) {
      convert_inputs(node, sharding_.fed);
    } else if (node.is<work::Tally>()) {
      place_total(node);
    } else {
      bool const is_gradient_term = !result_.is_temporary(node.outputs[0]);
      place_like(node, placements(is_gradient_term ? node.outputs[0] : node.inputs[0]));
    }
    result_.nodes.push_back(std::move(node));
  }

  // By value, since converting adds tensors and so moves the ones that `target` may come from.
  void place_like(StepNode& node, Placements target) {
    convert_inputs(node, target);
    placements(node.outputs[0]) = std::move(target);
  }

  void place_total(StepNode& node) {
    auto target = placements(node.inputs[0]);
    convert_inputs(node, target);
    for (auto& placement : target) {
      if (placement.is_split()) placement = Placement::partial();
    }
    placements(node.outputs[0]) = target;
  }

  void place_forward(StepNode node) {
    auto const* const use = node.as<work::Op>()->use.get();
    auto const& placed = use->placed;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      node.inputs[i] = convert(node.inputs[i], placed.inputs[i], node);
    }
    operands_[use] = node.inputs;
    result_.nodes.push_back(node);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      auto const output = node.outputs[i];
      placements(output) = placed.outputs[i];
      current_[output] = convert(output, sharding_.tensors[output], node);
    }
  }

  /// A gradient runs on the same parts as its forward node.
  void place_gradient(StepNode& node) {
    auto const* const use = node.as<work::Op>()->use.get();
    auto const& placed = use->placed;
    auto const& gradient = *node.gradient();
    auto input = node.inputs.begin();
    auto const take_like_output = [&](int output) {
      *input = convert(*input, completed(placed.outputs[output]), node);
      ++input;
    };
    for (auto const output : gradient.from) take_like_output(output);
    for (auto const saved : gradient.saved_inputs)
      *input++ = saved_or_gathered_again(operands_.at(use)[saved], node);
    for (auto const output : gradient.saved_outputs) take_like_output(output);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      placements(node.outputs[i]) = gradient_placements(placed, gradient.of[i]);
    }
  }

  /// Any term turns partial without communication, so one reduction serves the whole sum.
  Placements sum_placements(StepNode const& node, TensorId subject) {
    auto target = sharding_.tensors[subject];
    for (std::size_t axis = 0; axis < target.size(); ++axis) {
      auto const a = placements(node.inputs[0])[axis];
      auto const b = placements(node.inputs[1])[axis];
      if (a == b) target[axis] = a;
      if (a.is_partial() || b.is_partial()) target[axis] = Placement::partial();
    }
    return target;
  }

  Mesh const& mesh_;
  Sharding const& sharding_;
  bool same_bits_;
  StepGraph result_;
  std::vector<TensorId> current_;  // each tensor with its partial sums completed
  std::map<OpUse const*, std::vector<TensorId>> operands_;  // as the forward node took them
  std::map<std::tuple<TensorId, int, Placement::Kind, int, int>, TensorId> changed_;
  std::map<TensorId, std::pair<TensorId, int>> gathered_;  // from what, over which axis of tokens
};

}  // namespace

StepGraph shard(StepGraph const& step, ShardedJob const& sharded) {
  return Sharder(step, sharded).take();
}

}  // namespace keel
