#include <algorithm>

#include "graph/measures.hpp"
#include "graph/queries.hpp"
#include "plan/step/passes.hpp"
#include "plan/step_kernels.hpp"

namespace keel {
namespace {

class Differentiation {
 public:
  Differentiation(StepGraph step, ShardedJob const& sharded)
      : sharded_(sharded),
        graph_(sharded.job.graph),
        step_(std::move(step)),
        wanted_(step_.tensors.size(), false),
        gradient_(step_.tensors.size(), -1) {}

  StepGraph run() && {
    auto const forward = step_.nodes;
    mark_wanted(forward);
    for (auto node = forward.rbegin(); node != forward.rend(); ++node) {
      current_ = &*node;
      if (auto const* const op = node->as<work::Op>()) {
        for (auto& gradient : gradients_of(*op->use->def, op->use->site, node->label)) {
          apply(*node, std::move(gradient));
        }
      } else if (auto const index = step_.tensors[node->outputs[0]].index;
                 index < std::ssize(loss_means(graph_))) {
        seed(index);  // the other totals are of metrics
      }
    }
    for (int index = 0; index < std::ssize(graph_.inputs); ++index) {
      auto const& input = graph_.inputs[index];
      if (!input.wants_gradient) continue;
      emit({.work = work::Fetch{index},
            .label = name_for(input.tensor),
            .inputs = {gradient_or_zeros(input.tensor)}});
      step_.nodes.back().chunk = 0;
    }
    current_ = nullptr;
    return std::move(step_);
  }

 private:
  void mark_wanted(std::vector<StepNode> const& forward) {
    for (auto const& input : graph_.inputs) wanted_[input.tensor] = input.wants_gradient;
    for (std::size_t index = 0; index < graph_.parameters.size(); ++index) {
      wanted_[graph_.parameters[index].tensor] = !sharded_.policies[index].frozen;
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
    return step_.add_tensor({.name = name_for(of), .type = type});
  }

  void emit(StepNode node) {
    step_.nodes.push_back(std::move(node).beside(*current_));
    step_.nodes.back().phase = Phase::input_gradient;
  }

  /// Emits one of the compiler's own kernels, which writes a gradient of `subject`.
  TensorId emit(decltype(StepNode::work) work, char const* kernel, TensorId subject,
                std::vector<TensorId> inputs, Value attrs = {}) {
    auto const output = new_gradient(subject);
    emit({std::move(work),
          name_for(subject),
          kernel,
          std::move(attrs),
          std::move(inputs),
          {output}});
    return output;
  }

  TensorId gradient_or_zeros(TensorId tensor) {
    if (gradient_[tensor] < 0)
      gradient_[tensor] = emit(work::Seed{tensor}, step_kernels::clear, tensor, {});
    return gradient_[tensor];
  }

  void seed(int index) {
    auto const mean = loss_means(graph_)[index];
    auto attrs = counting_attrs(graph_, mean).with("factor", mean.factor);
    std::vector<TensorId> inputs;
    if (mean.count.marks >= 0) inputs.push_back(mean.count.marks);
    if (auto const items = nominal_items(sharded_); !items.is_null()) {
      attrs = attrs.with("items", items);
    } else if (mean.count.marks >= 0) {
      inputs.push_back(step_.add_tensor({graph_.tensors[mean.items].name + ":count",
                                         {DType::f64, {2}},
                                         StepTensor::Kind::count,
                                         index}));
    }
    contribute(mean.items, emit(work::Seed{mean.items}, step_kernels::seed, mean.items,
                                std::move(inputs), std::move(attrs)));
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
      auto const shared = std::make_shared<Gradient const>(std::move(gradient));
      emit({work::Op{forward.as<work::Op>()->use, shared}, forward.label + ":" + shared->kernel,
            shared->kernel, forward.attrs, std::move(inputs), results});
    }
    for (std::size_t i = 0; i < of.size(); ++i) contribute(forward.inputs[of[i]], results[i]);
  }

  void contribute(TensorId tensor, TensorId term) {
    if (!wanted_[tensor]) return;
    if (step_.tensors[tensor].kind == StepTensor::Kind::parameter) {
      if (auto const last = gradient_[tensor]; last < 0 || sharded_.job.batching.same_bits) {
        gradient_[tensor] = new_gradient(tensor, true);
        step_.tensors.back().use = last < 0 ? 0 : step_.tensors[last].use + 1;
        step_.tensors.back().kind = StepTensor::Kind::parameter_gradient;
        step_.tensors.back().index = step_.tensors[tensor].index;
      }
      emit({work::Convert{},
            name_for(tensor),
            step_kernels::convert,
            {},
            {term},
            {gradient_[tensor]}});
      return;
    }
    if (step_.tensors[term].type.dtype != step_.tensors[tensor].type.dtype) {
      term = emit(work::Convert{}, step_kernels::convert, tensor, {term});
    }
    gradient_[tensor] = gradient_[tensor] < 0 ? term
                                              : emit(work::Sum{tensor}, step_kernels::add, tensor,
                                                     {gradient_[tensor], term});
  }

  ShardedJob const& sharded_;
  Graph const& graph_;
  StepGraph step_;
  std::vector<bool> wanted_;
  std::vector<TensorId> gradient_;     // the sum of each forward tensor's terms so far
  StepNode const* current_ = nullptr;  // the forward node whose gradients are being made
};

}  // namespace

Value nominal_items(ShardedJob const& sharded) {
  auto const& job = sharded.job;
  if (!has_one_count(job.graph)) return {};
  auto const& type = job.graph.tensors[loss_means(job.graph)[0].items].type;
  auto shape = type.shape;
  // A packed row is rounded up to suit the layout, which must not change the gradients' scale.
  if (sharded.packing && has_tokens(type)) shape[1] = sharded.packing->padded_length;
  return elements(shape) / shape[0] * job.batching.batch;
}

StepGraph differentiate(StepGraph step, ShardedJob const& sharded) {
  return Differentiation(std::move(step), sharded).run();
}

}  // namespace keel
