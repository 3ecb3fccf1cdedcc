#include <algorithm>

#include "graph/queries.hpp"
#include "plan/step/passes.hpp"
#include "plan/step_kernels.hpp"

namespace keel {
namespace {

using Kind = StepNode::Kind;

class Differentiation {
 public:
  Differentiation(StepGraph step, Design const& design)
      : design_(design),
        graph_(design.job.graph),
        step_(std::move(step)),
        wanted_(step_.tensors.size(), false),
        gradient_(step_.tensors.size(), -1) {}

  StepGraph run() && {
    auto const forward = step_.nodes;
    mark_wanted(forward);
    for (auto node = forward.rbegin(); node != forward.rend(); ++node) {
      origin_ = node->origin;
      if (node->kind == Kind::total) {
        seed(*node);
        continue;
      }
      for (auto& gradient : gradients_of(graph_, graph_.nodes[origin_])) {
        apply(*node, std::move(gradient));
      }
    }
    origin_ = 0;
    for (auto const& input : graph_.inputs) {
      if (!input.wants_gradient) continue;
      emit({.kind = Kind::fetch,
            .label = name_for(input.tensor),
            .inputs = {gradient_or_zeros(input.tensor)},
            .subject = input.tensor});
    }
    return std::move(step_);
  }

 private:
  void mark_wanted(std::vector<StepNode> const& forward) {
    for (auto const& input : graph_.inputs) wanted_[input.tensor] = input.wants_gradient;
    for (std::size_t index = 0; index < graph_.parameters.size(); ++index) {
      wanted_[graph_.parameters[index].tensor] = !design_.policies[index].frozen;
    }
    for (auto const& node : forward) {
      bool const any = std::any_of(node.inputs.begin(), node.inputs.end(),
                                   [&](TensorId input) { return wanted_[input]; });
      for (auto const output : node.outputs) {
        wanted_[output] = any && step_.tensors[output].type.dtype != DType::i32;
      }
    }
  }

  std::string name_for(TensorId tensor) const { return step_.tensors[tensor].name + ":gradient"; }

  TensorId new_gradient(TensorId of, bool fp32 = false) {
    auto type = step_.tensors[of].type;
    if (fp32) type.dtype = DType::f32;
    return step_.add_tensor({name_for(of), type});
  }

  void emit(StepNode node) {
    node.origin = origin_;
    node.chunk = design_.arrangement.chunk_of_node[origin_];
    node.backward = true;
    step_.nodes.push_back(std::move(node));
  }

  /// Emits one of the compiler's own kernels, which writes a gradient of `subject`.
  TensorId emit(Kind kind, char const* kernel, TensorId subject, std::vector<TensorId> inputs,
                Value attrs = {}) {
    auto const output = new_gradient(subject);
    emit({.kind = kind,
          .label = name_for(subject),
          .kernel = kernel,
          .attrs = std::move(attrs),
          .inputs = std::move(inputs),
          .outputs = {output},
          .subject = subject});
    return output;
  }

  TensorId gradient_or_zeros(TensorId tensor) {
    if (gradient_[tensor] < 0)
      gradient_[tensor] = emit(Kind::zeros, step_kernels::clear, tensor, {});
    return gradient_[tensor];
  }

  // The true count of items is known only after the last micro-batch, so backward divides by the
  // nominal one and the update corrects for it.
  void seed(StepNode const& total) {
    auto const items = total.inputs[0];
    contribute(items, emit(Kind::seed, step_kernels::seed, items,
                           {total.inputs.begin() + 1, total.inputs.end()},
                           Value::map({{"items", nominal_items(design_.job)}})));
  }

  void apply(StepNode const& forward, Gradient gradient) {
    auto const arrives = [&](int output) { return gradient_[forward.outputs[output]] >= 0; };
    auto const is_wanted = [&](int input) { return wanted_[forward.inputs[input]]; };
    if (std::none_of(gradient.from.begin(), gradient.from.end(), arrives) ||
        std::none_of(gradient.of.begin(), gradient.of.end(), is_wanted)) {
      return;
    }
    std::vector<TensorId> results;
    std::vector<TensorId> inputs;
    for (auto const output : gradient.from)
      inputs.push_back(gradient_or_zeros(forward.outputs[output]));
    auto const of = gradient.of;
    if (gradient.kernel.empty()) {
      results.assign(of.size(), inputs[0]);
    } else {
      for (auto const input : gradient.saved_inputs) inputs.push_back(forward.inputs[input]);
      for (auto const output : gradient.saved_outputs) inputs.push_back(forward.outputs[output]);
      for (auto const input : of)
        results.push_back(new_gradient(forward.inputs[input], gradient.fp32));
      StepNode node{Kind::gradient,    forward.label + ":" + gradient.kernel,
                    gradient.kernel,   forward.attrs,
                    std::move(inputs), results};
      node.gradient = std::make_shared<Gradient const>(std::move(gradient));
      emit(std::move(node));
    }
    for (std::size_t i = 0; i < of.size(); ++i) contribute(forward.inputs[of[i]], results[i]);
  }

  void contribute(TensorId tensor, TensorId term) {
    if (!wanted_[tensor]) return;
    if (step_.tensors[tensor].kind == StepTensor::Kind::parameter) {
      if (gradient_[tensor] < 0) {
        gradient_[tensor] = new_gradient(tensor, true);
        step_.tensors.back().kind = StepTensor::Kind::parameter_gradient;
        step_.tensors.back().index = step_.tensors[tensor].index;
      }
      emit({Kind::convert,
            name_for(tensor),
            step_kernels::convert,
            {},
            {term},
            {gradient_[tensor]}});
      return;
    }
    if (step_.tensors[term].type.dtype != step_.tensors[tensor].type.dtype) {
      term = emit(Kind::convert, step_kernels::convert, tensor, {term});
    }
    gradient_[tensor] = gradient_[tensor] < 0
                            ? term
                            : emit(Kind::add, step_kernels::add, tensor, {gradient_[tensor], term});
  }

  Design const& design_;
  Graph const& graph_;
  StepGraph step_;
  std::vector<bool> wanted_;
  std::vector<TensorId> gradient_;  // the sum of each forward tensor's terms so far
  int origin_ = 0;
};

}  // namespace

std::int64_t nominal_items(Job const& job) {
  return elements(job.graph.tensors[job.graph.loss].type.shape) / job.batching.all_ranks *
         job.batching.batch;
}

StepGraph differentiate(StepGraph step, Design const& design) {
  return Differentiation(std::move(step), design).run();
}

}  // namespace keel
