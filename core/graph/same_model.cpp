#include "graph/same_model.hpp"

#include <keel/objective.hpp>
#include <map>

#include "graph/queries.hpp"

namespace keel {
namespace {

/// Each part of a graph under its name, with tensors by name too.
class Record {
 public:
  explicit Record(Graph const& graph) : graph_(graph) {
    parts_["task"] = graph.task->name;
    parts_["logits"] = tensor(graph.logits);
    for (auto const& input : graph.inputs) {
      add("input", graph.tensors[input.tensor].name,
          {tensor(input.tensor), input.wants_gradient, static_cast<int>(input.role)});
    }
    for (auto const& parameter : graph.parameters) {
      add("parameter", graph.tensors[parameter.tensor].name,
          {tensor(parameter.tensor), static_cast<int>(parameter.role), parameter.frozen,
           static_cast<int>(parameter.init.kind), parameter.init.value});
    }
    for (auto const& node : graph.nodes) {
      Value::List record = {node.op->name, node.attrs};
      for (auto const input : node.inputs) record.push_back(tensor(input));
      add("node", node.name, std::move(record));
    }
    for (auto const& term : graph.loss) add("loss", term.name, measure(term));
    for (auto const& metric : graph.metrics) add("metric", metric.name, measure(metric));
  }

  bool operator==(Record const& other) const { return parts_ == other.parts_; }

 private:
  void add(std::string const& kind, std::string const& name, Value::List record) {
    parts_[kind + " " + name] = Value::list(std::move(record));
  }

  Value tensor(TensorId id) const {
    if (id < 0) return {};
    auto const& [name, type] = graph_.tensors[id];
    return Value::list({name, to_string(type.dtype), to_string(type.shape), type.leading});
  }

  Value::List measure(Measure const& measure) const {
    Value::List record = {measure.weight};
    for (auto const& mean : measure.means) {
      record.push_back(Value::list({tensor(mean.items), static_cast<int>(mean.count.kind),
                                    tensor(mean.count.marks), mean.factor}));
    }
    return record;
  }

  Graph const& graph_;
  std::map<std::string, Value> parts_;
};

Graph without_losses(Graph graph) {
  graph.nodes = nodes_for_logits(graph);
  graph.inputs.clear();
  graph.parameters.clear();
  graph.loss.clear();
  graph.metrics.clear();
  return graph;
}

}  // namespace

bool same_model(Graph const& one, Graph const& other) { return Record(one) == Record(other); }

bool same_predictions(Graph const& one, Graph const& other) {
  if (one.logits < 0 || other.logits < 0) return same_model(one, other);
  return same_model(without_losses(one), without_losses(other));
}

}  // namespace keel
