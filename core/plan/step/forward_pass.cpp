#include <algorithm>

#include "graph/queries.hpp"
#include "plan/step/passes.hpp"
#include "plan/step_kernels.hpp"

namespace keel {
namespace {

void copy_tensors(Graph const& graph, StepGraph& step) {
  for (auto const& tensor : graph.tensors) step.add_tensor({tensor.name, tensor.type});
  for (int index = 0; index < std::ssize(graph.inputs); ++index) {
    auto& tensor = step.tensors[graph.inputs[index].tensor];
    tensor.kind = StepTensor::Kind::input;
    tensor.index = index;
  }
  for (int index = 0; index < std::ssize(graph.parameters); ++index) {
    auto& tensor = step.tensors[graph.parameters[index].tensor];
    tensor.kind = StepTensor::Kind::parameter;
    tensor.index = index;
  }
}

std::vector<StepNode> make_sinks(Graph const& graph, Purpose purpose, StepGraph& step) {
  auto const producers = producers_of(graph);
  auto const origin_of = [&](TensorId tensor) { return std::max(0, producers[tensor]); };
  if (purpose == Purpose::predict) {
    if (graph.logits < 0) throw InputError("the model file names no `logits` to sample from.");
    auto const wide = step.add_like(graph.logits);
    step.tensors[wide].type.dtype = DType::f32;
    auto const origin = origin_of(graph.logits);
    return {{StepNode::Kind::convert,
             "logits",
             step_kernels::convert,
             {},
             {graph.logits},
             {wide},
             origin},
            {.kind = StepNode::Kind::fetch, .label = "logits", .inputs = {wide}, .origin = origin}};
  }

  std::vector<std::pair<std::string, TensorId>> totals{{"loss", graph.loss}};
  if (purpose == Purpose::evaluate) {
    totals.insert(totals.end(), graph.metrics.begin(), graph.metrics.end());
  }
  std::vector<StepNode> sinks;
  for (auto const& [name, items] : totals) {
    auto const total = step.add_tensor({name + ":total",
                                        {DType::f64, {2}},
                                        StepTensor::Kind::total,
                                        static_cast<int>(sinks.size())});
    sinks.push_back({StepNode::Kind::total,
                     name + ":total",
                     step_kernels::total,
                     {},
                     {items},
                     {total},
                     origin_of(items)});
    if (auto const labels = labels_of(graph, items); labels >= 0)
      sinks.back().inputs.push_back(labels);
  }
  return sinks;
}

}  // namespace

StepGraph forward_pass(Design const& design, Purpose purpose) {
  auto const& graph = design.job.graph;
  StepGraph step;
  copy_tensors(graph, step);
  auto const sinks = make_sinks(graph, purpose, step);

  std::vector<bool> needed(step.tensors.size(), false);
  for (auto const& sink : sinks) {
    for (auto const input : sink.inputs) needed[input] = true;
  }
  for (auto index = static_cast<int>(graph.nodes.size()); index-- > 0;) {
    auto const& node = graph.nodes[index];
    auto const is_needed = [&](TensorId output) { return needed[output]; };
    if (std::none_of(node.outputs.begin(), node.outputs.end(), is_needed)) continue;
    for (auto const input : node.inputs) needed[input] = true;
    step.nodes.push_back({StepNode::Kind::forward, node.name, node.op->name, node.attrs,
                          node.inputs, node.outputs, index});
  }
  std::reverse(step.nodes.begin(), step.nodes.end());
  step.nodes.insert(step.nodes.end(), sinks.begin(), sinks.end());
  for (auto& node : step.nodes) node.chunk = design.arrangement.chunk_of_node[node.origin];
  return step;
}

}  // namespace keel
