#include <fmt/core.h>

#include <algorithm>
#include <keel/loss.hpp>
#include <keel/objective.hpp>

#include "graph/heads.hpp"
#include "graph/measures.hpp"
#include "graph/queries.hpp"

namespace keel {

LossBuilder::LossBuilder(Graph& graph, Catalog const& catalog, ModelLoader load,
                         std::vector<std::string> classes)
    : GraphRewriter(graph, catalog),
      load_(std::move(load)),
      classes_(std::move(classes)),
      term_(graph.task->labels_are_tokens ? language_model_term(graph) : 0) {
  if (term_ < 0 || term_ >= std::ssize(graph.loss) || graph.loss[term_].means.size() != 1)
    throw InputError("the model file has to give its task's loss a term of its own.");
  beside_ = graph.nodes[producers_of(graph)[term().items]];
  beside_.name = "objective";
}

TensorId LossBuilder::apply(std::string const& op, std::vector<TensorId> inputs, Value::Map attrs) {
  return emit(beside_, fmt::format("/{}#{}", op, graph().nodes.size()), op, std::move(inputs),
              Value::map(std::move(attrs)))[0];
}

TensorId LossBuilder::token_input(std::string const& name) {
  return add_input({name, type(beside_.outputs[0])});
}

Formula LossBuilder::input(std::string const& name, DType dtype) {
  for (auto const& input : graph().inputs) {
    if (this->name(input.tensor) == name) return {this, input.tensor};
  }
  return {this, add_input({name, {dtype, {type(beside_.outputs[0]).shape[0]}, 1}})};
}

TensorId LossBuilder::groups() {
  auto shape = type(beside_.outputs[0]).shape;
  shape.resize(2);
  return add_input({"groups", {DType::i32, shape, 2}}, InputRole::groups);
}

TensorId LossBuilder::reference(TensorId tensor) {
  if (type(tensor).dtype != DType::f32 || type(tensor).leading != 1 ||
      reference_source(graph()) >= 0)
    throw InputError("a loss can take one tensor from its reference, in fp32 and without tokens.");
  return derived_input(tensor, "/reference", InputRole::reference);
}

Formula LossBuilder::batch_mean(Formula value) {
  // Evaluation totals it, and reports no metric that has no name.
  if (producers_of(graph())[value.tensor] >= 0) graph().metrics.push_back({"", {{value.tensor}}});
  return {this, derived_input(value.tensor, "/batch_mean", InputRole::batch_mean)};
}

LossBuilder::OtherModel LossBuilder::add_model(std::string const& option) {
  auto other = load_(option);
  auto const term = other.task == graph().task ? language_model_term(other) : -1;
  if (term < 0 || term >= std::ssize(other.loss) || other.logits < 0 || graph().logits < 0)
    throw InputError(fmt::format("the {} has to be a language model with the same task.", option));
  auto mean = other.loss[term].means.front();
  auto const logits = other.logits;
  auto const head = [](Graph const& of) { return of.nodes[find_heads(of).at(0).nodes[0]].unit; };
  auto const own_head = head(graph());
  auto const other_head = head(other);
  other.logits = mean.items;  // so that the nodes for its loss come too
  auto nodes = nodes_for_logits(other);

  auto const prefix = other_model_prefix + option + ".";
  std::map<std::string, TensorId> frozen;  // that the two have in common
  for (auto const& parameter : graph().parameters) {
    if (parameter.frozen && options()[option].is_null())
      frozen[name(parameter.tensor)] = parameter.tensor;
  }
  std::vector<TensorId> ids(other.tensors.size(), -1);
  auto const own_id = [&](TensorId id) {
    if (ids[id] >= 0) return ids[id];
    Tensor const tensor{prefix + other.tensors[id].name, other.tensors[id].type};
    if (auto const input = std::ranges::find(other.inputs, id, &Input::tensor);
        input != other.inputs.end()) {
      auto const own = std::ranges::find(graph().inputs, input->role, &Input::role);
      return ids[id] = own != graph().inputs.end() && input->role != InputRole::other
                           ? own->tensor
                           : add_input(other.tensors[id], input->role);
    }
    if (auto const found = std::ranges::find(other.parameters, id, &Parameter::tensor);
        found != other.parameters.end()) {
      if (auto const shared = frozen.find(other.tensors[id].name); shared != frozen.end())
        return ids[id] = shared->second;
      auto parameter = *found;
      parameter.frozen = true;
      parameter.transform = {};
      return ids[id] = add_parameter(tensor, parameter);
    }
    graph().tensors.push_back(tensor);
    return ids[id] = static_cast<TensorId>(graph().tensors.size()) - 1;
  };
  std::vector<int> layers(graph().units.size(), -1);
  for (auto const& node : graph().nodes) layers[node.unit] = node.layer;
  for (auto& node : nodes) {
    node.name = prefix + node.name;
    node.tags.clear();
    node.unit = node.unit < other_head ? node.unit * own_head / other_head : beside_.unit;
    node.layer = layers[node.unit];
    for (auto* list : {&node.inputs, &node.outputs})
      std::ranges::transform(*list, list->begin(), own_id);
    keep(std::move(node));
  }
  mean.items = own_id(mean.items);
  if (mean.count.marks >= 0) mean.count.marks = own_id(mean.count.marks);
  return {own_id(logits), mean};
}

void LossBuilder::report(Measure metric) {
  auto& metrics = graph().metrics;
  metrics.insert(metrics.begin() + graph().logged_metrics++, std::move(metric));
}

TensorId LossBuilder::derived_input(TensorId source, char const* suffix, InputRole role) {
  auto const tensor = add_input({name(source) + suffix, type(source)}, role);
  graph().inputs.back().source = source;
  return tensor;
}

}  // namespace keel
