#include "graph/draft.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "graph/measures.hpp"
#include "graph/queries.hpp"

namespace keel {
namespace {

void check_type(TensorType const& type) {
  auto const rank = std::ssize(type.shape);
  if (type.leading < 0 || type.leading > rank ||
      std::ranges::any_of(type.shape, [](auto size) { return size < 1; })) {
    throw InputError(fmt::format("a tensor cannot have shape {} with {} leading dimensions.",
                                 to_string(type.shape), type.leading));
  }
  elements(type.shape);
}

/// Marks what the marked tensors are made from. Producers come before readers in a draft too.
void mark_sources(Graph const& graph, std::vector<bool>& marked) {
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](auto output) { return marked[output]; })) continue;
    for (auto const input : node->inputs) marked[input] = true;
    for (auto const output : node->outputs) marked[output] = true;
  }
}

std::vector<Measure> renumber(std::vector<Measure> measures, std::vector<TensorId> const& numbers) {
  for (auto& measure : measures) {
    for (auto& mean : measure.means) {
      mean.items = numbers[mean.items];
      if (mean.count.marks >= 0) mean.count.marks = numbers[mean.count.marks];
    }
  }
  return measures;
}

}  // namespace

void infer_outputs(Graph& graph, Node& node) {
  if (!node.op->infer) throw InputError(fmt::format("op '{}' has no shape rule.", node.op->name));
  for (auto& type : node.op->infer(site_of(graph, node))) {
    check_type(type);
    if (!has_tokens(type)) type.extent = Extent::fixed;
    type.encoding = Encoding::plain;
    node.outputs.push_back(static_cast<TensorId>(graph.tensors.size()));
    graph.tensors.push_back({{}, std::move(type)});
  }
  if (node.outputs.empty()) throw InputError(fmt::format("op '{}' has no outputs.", node.op->name));
}

void name_outputs(Graph& graph, Node const& node) {
  for (std::size_t i = 0; i < node.outputs.size(); ++i)
    graph.tensors[node.outputs[i]].name = i == 0 ? node.name : fmt::format("{}/{}", node.name, i);
}

int Draft::open_unit(std::string name, bool is_layer) {
  units_.push_back({std::move(name), is_layer});
  return static_cast<int>(units_.size()) - 1;
}

TensorId Draft::add_tensor(std::string name, TensorType type) {
  check_type(type);
  if (!names_.insert(name).second)
    throw InputError(fmt::format("the name '{}' is taken. Rename a node.", name));
  graph.tensors.push_back({std::move(name), std::move(type)});
  return static_cast<TensorId>(graph.tensors.size()) - 1;
}

std::size_t Draft::add_node(Node node) {
  infer_outputs(graph, node);
  graph.nodes.push_back(std::move(node));
  return graph.nodes.size() - 1;
}

void Draft::name_node(std::size_t index, std::string const& name) {
  if (!names_.insert(name).second)
    throw InputError(fmt::format("the name '{}' is taken. Rename a node.", name));
  auto& node = graph.nodes[index];
  node.name = name;
  name_outputs(graph, node);
}

Parameter& Draft::add_parameter(std::string const& name, TensorType type) {
  auto const tensor = add_tensor(name, std::move(type));
  parameters_[name] = graph.parameters.size();
  return graph.parameters.emplace_back(Parameter{.tensor = tensor});
}

Parameter* Draft::parameter_named(std::string const& name) {
  auto const found = parameters_.find(name);
  return found == parameters_.end() ? nullptr : &graph.parameters[found->second];
}

Graph Draft::finish() const {
  std::vector<bool> trains(graph.tensors.size());
  for (auto const& mean : loss_means(graph)) trains[mean.items] = true;
  mark_sources(graph, trains);
  auto needed = trains;
  for (auto const& mean : all_means(graph)) {
    needed[mean.items] = true;
    if (mean.count.marks >= 0) needed[mean.count.marks] = true;
  }
  if (graph.logits >= 0) needed[graph.logits] = true;
  mark_sources(graph, needed);

  Graph result{.task = graph.task};
  std::vector<TensorId> renumbered(graph.tensors.size(), -1);
  for (std::size_t i = 0; i < graph.tensors.size(); ++i) {
    if (!needed[i]) continue;
    renumbered[i] = static_cast<TensorId>(result.tensors.size());
    result.tensors.push_back(graph.tensors[i]);
  }
  for (auto const& input : graph.inputs) {
    if (needed[input.tensor])
      result.inputs.push_back({renumbered[input.tensor], input.wants_gradient, input.role});
  }
  for (auto parameter : graph.parameters) {
    if (!needed[parameter.tensor]) continue;
    parameter.frozen = !trains[parameter.tensor];
    parameter.tensor = renumbered[parameter.tensor];
    result.parameters.push_back(std::move(parameter));
  }

  std::vector<std::vector<Node const*>> nodes_of(units_.size());
  for (auto const& node : graph.nodes) {
    if (needed[node.outputs.front()]) nodes_of[node.unit].push_back(&node);
  }
  for (auto const unit : closed_) {
    if (nodes_of[unit].empty()) continue;
    int const layer = units_[unit].is_layer ? result.layers++ : -1;
    for (auto const* source : nodes_of[unit]) {
      auto& node = result.nodes.emplace_back(*source);
      node.unit = static_cast<int>(result.units.size());
      node.layer = layer;
      for (auto& tensor : node.inputs) tensor = renumbered[tensor];
      for (auto& tensor : node.outputs) tensor = renumbered[tensor];
    }
    result.units.push_back(units_[unit].name);
  }

  result.loss = renumber(graph.loss, renumbered);
  result.metrics = renumber(graph.metrics, renumbered);
  if (graph.logits >= 0) result.logits = renumbered[graph.logits];
  return result;
}

}  // namespace keel
