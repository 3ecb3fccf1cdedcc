#include "graph/same_model.hpp"

#include <keel/objective.hpp>
#include <map>

#include "graph/queries.hpp"

namespace keel {
namespace {

/// Each part of a graph under its name, with tensors by name too.
std::map<std::string, Value> parts_of(Graph const& graph) {
  auto const tensor = [&](TensorId id) -> Value {
    if (id < 0) return {};
    auto const& [name, type] = graph.tensors[id];
    return Value::list({name, to_string(type.dtype), to_string(type.shape), type.leading});
  };
  auto const measured = [&](Measure const& measure) {
    Value::List record = {measure.weight};
    for (auto const& mean : measure.means) {
      record.push_back(Value::list({tensor(mean.items), static_cast<int>(mean.count.kind),
                                    tensor(mean.count.marks), mean.factor}));
    }
    return Value::list(std::move(record));
  };
  std::map<std::string, Value> parts{{"task", graph.task->name}, {"logits", tensor(graph.logits)}};
  for (auto const& input : graph.inputs) {
    parts["input " + graph.tensors[input.tensor].name] =
        Value::list({tensor(input.tensor), input.wants_gradient, static_cast<int>(input.role)});
  }
  for (auto const& parameter : graph.parameters) {
    parts["parameter " + graph.tensors[parameter.tensor].name] =
        Value::list({tensor(parameter.tensor), static_cast<int>(parameter.role), parameter.frozen,
                     static_cast<int>(parameter.init.kind), parameter.init.value});
  }
  for (auto const& node : graph.nodes) {
    Value::List record = {node.op->name, node.attrs};
    for (auto const input : node.inputs) record.push_back(tensor(input));
    parts["node " + node.name] = Value::list(std::move(record));
  }
  for (auto const& term : graph.loss) parts["loss " + term.name] = measured(term);
  for (auto const& metric : graph.metrics) parts["metric " + metric.name] = measured(metric);
  return parts;
}

Graph without_losses(Graph graph) {
  graph.nodes = nodes_for_logits(graph);
  graph.inputs.clear();
  graph.parameters.clear();
  graph.loss.clear();
  graph.metrics.clear();
  return graph;
}

}  // namespace

bool same_model(Graph const& one, Graph const& other) { return parts_of(one) == parts_of(other); }

bool same_predictions(Graph const& one, Graph const& other) {
  if (one.logits < 0 || other.logits < 0) return same_model(one, other);
  return same_model(without_losses(one), without_losses(other));
}

}  // namespace keel
