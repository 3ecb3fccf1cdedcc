#include <fmt/core.h>

#include <keel/rewriter.hpp>
#include <utility>

#include "graph/draft.hpp"
#include "spec/catalog.hpp"

namespace keel {

std::map<TensorId, Parameter> GraphRewriter::adaptable_weights() const {
  std::map<TensorId, Parameter> weights;
  for (auto const& parameter : graph_.parameters) {
    if (parameter.transform.empty()) weights.emplace(parameter.tensor, parameter);
  }
  for (auto const& node : graph_.nodes) {
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (!node.op->weight || node.op->weight->input != i) weights.erase(node.inputs[i]);
    }
  }
  return weights;
}

std::vector<Node> GraphRewriter::take_nodes() { return std::exchange(graph_.nodes, {}); }

std::vector<TensorId> GraphRewriter::emit(Node const& beside, std::string const& suffix,
                                          std::string const& op, std::vector<TensorId> inputs,
                                          Value attrs) {
  auto node = node_beside(beside, suffix, op, std::move(inputs), std::move(attrs));
  infer_outputs(graph_, node);
  name_outputs(graph_, node);
  return graph_.nodes.emplace_back(std::move(node)).outputs;
}

void GraphRewriter::replace(Node const& old, std::string const& suffix, std::string const& op,
                            std::vector<TensorId> inputs, Value attrs) {
  auto node = node_beside(old, suffix, op, std::move(inputs), std::move(attrs));
  node.outputs = old.outputs;
  keep(std::move(node));
}

TensorId GraphRewriter::keep_as_base(Node node) {
  node.outputs = {add_tensor({name(node.outputs[0]) + "/base", type(node.outputs[0])})};
  return graph_.nodes.emplace_back(std::move(node)).outputs[0];
}

TensorId GraphRewriter::add_input(Tensor tensor, InputRole role) {
  return graph_.inputs.emplace_back(Input{.tensor = add_tensor(std::move(tensor)), .role = role})
      .tensor;
}

TensorId GraphRewriter::add_parameter(Tensor tensor, Parameter parameter) {
  parameter.tensor = add_tensor(std::move(tensor));
  return graph_.parameters.emplace_back(std::move(parameter)).tensor;
}

TensorId GraphRewriter::add_tensor(Tensor tensor) {
  graph_.tensors.push_back(std::move(tensor));
  return static_cast<TensorId>(graph_.tensors.size()) - 1;
}

Node GraphRewriter::node_beside(Node const& beside, std::string const& suffix,
                                std::string const& op, std::vector<TensorId> inputs,
                                Value attrs) const {
  auto const found = catalog_.ops.find(op);
  if (found == catalog_.ops.end()) throw InputError(fmt::format("there is no op '{}'.", op));
  return {.name = beside.name + suffix,
          .op = &found->second,
          .attrs = std::move(attrs),
          .inputs = std::move(inputs),
          .tags = beside.tags,
          .unit = beside.unit,
          .layer = beside.layer};
}

}  // namespace keel
