#include <algorithm>

#include "plan/step/passes.hpp"

namespace keel {
namespace {

class Fusion {
 public:
  explicit Fusion(StepGraph& step)
      : step_(step), producers_(step.producers()), readers_(step.tensors.size(), 0) {
    for (auto const& node : step.nodes) {
      for (auto const input : node.inputs) ++readers_[input];
    }
  }

  void run() {
    std::vector<bool> absorbed;
    for (auto const& node : step_.nodes) {
      absorbed.push_back((node.is_forward_op() && absorb_reader(node)) ||
                         (node.is<work::Sum>() && absorb_sum(node)) ||
                         (node.is<work::Convert>() && absorb_accumulation(node)));
    }
    std::vector<StepNode> left;
    for (std::size_t index = 0; index < absorbed.size(); ++index) {
      if (!absorbed[index]) left.push_back(std::move(step_.nodes[index]));
    }
    step_.nodes = std::move(left);
  }

 private:
  /// The node that makes `tensor` for `reader` alone, if the two run in one chunk.
  StepNode* private_producer(TensorId tensor, StepNode const& reader) {
    if (producers_[tensor] < 0 || readers_[tensor] != 1) return nullptr;
    auto& producer = step_.nodes[producers_[tensor]];
    return producer.may_share_a_kernel(reader) ? &producer : nullptr;
  }

  /// Makes the producer of `old` write `output` instead, and returns which of its outputs that is.
  int redirect(StepNode& producer, TensorId old, TensorId output) {
    auto const place = std::find(producer.outputs.begin(), producer.outputs.end(), old);
    *place = output;
    producers_[output] = producers_[old];
    return static_cast<int>(place - producer.outputs.begin());
  }

  bool absorb_reader(StepNode const& reader) {
    if (reader.inputs.empty() || reader.outputs.size() != 1) return false;
    auto const between = reader.inputs[0];
    auto* const producer = private_producer(between, reader);
    if (producer == nullptr || !producer->is_forward_op() || producer->outputs.size() != 1) {
      return false;
    }
    auto const& op = *producer->as<work::Op>()->use->def;
    auto const fused = op.kernel.fused.find(reader.as<work::Op>()->use->def->name);
    auto const comes_later = [&](TensorId input) {
      return producers_[input] > producers_[between];
    };
    // A strategy can then lose nothing that it could have named.
    bool const look_alike = producer->origin->tags == reader.origin->tags &&
                            producer->origin->layer == reader.origin->layer &&
                            producer->origin->head == reader.origin->head;
    if (fused == op.kernel.fused.end() || producer->kernel != op.name || !look_alike ||
        std::any_of(reader.inputs.begin() + 1, reader.inputs.end(), comes_later)) {
      return false;
    }
    producer->kernel = fused->second;
    producer->inputs.insert(producer->inputs.end(), reader.inputs.begin() + 1, reader.inputs.end());
    redirect(*producer, between, reader.outputs[0]);
    return true;
  }

  StepNode* accumulating_producer(TensorId term, StepNode const& reader) {
    auto* const producer = private_producer(term, reader);
    auto const* const gradient = producer == nullptr ? nullptr : producer->gradient();
    return gradient != nullptr && gradient->accumulates ? producer : nullptr;
  }

  bool absorb_sum(StepNode const& sum) {
    auto const so_far = sum.inputs[0];
    auto const term = sum.inputs[1];
    auto* const producer = accumulating_producer(term, sum);
    if (producer == nullptr || producer->accumulated_output >= 0 ||
        producers_[so_far] >= producers_[term]) {
      return false;
    }
    producer->inputs.push_back(so_far);
    producer->accumulated_output = redirect(*producer, term, sum.outputs[0]);
    return true;
  }

  bool absorb_accumulation(StepNode const& convert) {
    auto const term = convert.inputs[0];
    auto const gradient = convert.outputs[0];
    auto* const producer = accumulating_producer(term, convert);
    if (producer == nullptr || step_.is_temporary(gradient) ||
        step_.tensors[term].type.dtype != DType::f32 ||
        std::count(producer->outputs.begin(), producer->outputs.end(), gradient) > 0) {
      return false;
    }
    redirect(*producer, term, gradient);
    return true;
  }

  StepGraph& step_;
  std::vector<int> producers_;
  std::vector<int> readers_;
};

}  // namespace

StepGraph fuse(StepGraph step) {
  Fusion(step).run();
  return step;
}

}  // namespace keel
