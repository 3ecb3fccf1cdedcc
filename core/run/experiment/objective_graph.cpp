#include "run/experiment/objective_graph.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <keel/loss.hpp>

#include "graph/model_file.hpp"

namespace keel {

Graph objective_graph(ModelSource const& model, Spec const& spec, std::int64_t batch,
                      std::optional<std::int64_t> seq, Catalog const& catalog) {
  auto const& task = model_task(model.definition, model.with, catalog);
  auto const& objective = spec.objective.def != nullptr ? *spec.objective.def : task;
  auto const& where = spec.resolved["objective"].key_position();
  if (auto const& needed = objective.task.empty() ? objective.name : objective.task;
      needed != task.name) {
    throw InputError(where,
                     fmt::format("the objective {} needs a model whose `task` is {}, but this "
                                 "one's is {}. Choose another model or objective.",
                                 objective.name, needed, task.name));
  }
  if (seq) *seq *= (objective.read ? objective : task).documents;
  auto graph = build_model(model, batch, seq, spec.train.precision, catalog);
  graph.objective = &objective;
  graph.objective_options = spec.objective.def != nullptr ? spec.objective.options
                                                          : resolve(task.options, {}, "objective");
  if (!objective.loss) return graph;
  try {
    LossBuilder loss(graph, catalog);
    objective.loss(loss);
  } catch (InputError const& error) {
    throw InputError(where, fmt::format("objective {}: {}", objective.name, error.what()));
  }
  std::ranges::stable_sort(graph.nodes, {}, &Node::unit);
  return graph;
}

}  // namespace keel
