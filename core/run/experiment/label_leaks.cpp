#include "run/experiment/label_leaks.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <keel/objective.hpp>

#include "graph/queries.hpp"
#include "graph/tokens.hpp"

namespace keel {
namespace {

/// For each tensor, whether an input of that role flows into it.
std::vector<bool> made_from(Graph const& graph, InputRole role) {
  std::vector<bool> reached(graph.tensors.size());
  for (auto const& input : graph.inputs) reached[input.tensor] = input.role == role;
  for (auto const& node : graph.nodes) {
    bool const reads =
        std::ranges::any_of(node.inputs, [&](TensorId input) { return reached[input]; });
    for (auto const output : node.outputs) reached[output] = reads;
  }
  return reached;
}

/// The nodes that lead to a tensor, in order.
std::vector<Node const*> nodes_behind(Graph const& graph, std::vector<TensorId> const& tensors) {
  std::vector<bool> needed(graph.tensors.size());
  for (auto const tensor : tensors) needed[tensor] = true;
  std::vector<Node const*> nodes;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](TensorId output) { return needed[output]; }))
      continue;
    for (auto const input : node->inputs) needed[input] = true;
    nodes.push_back(&*node);
  }
  std::ranges::reverse(nodes);
  return nodes;
}

/// The scores of the model's own task.
std::vector<TensorId> predictions_of(Graph const& graph) {
  if (graph.logits >= 0) return {graph.logits};
  std::vector<TensorId> scores;
  for (auto const& node : graph.nodes) {
    if (auto const tensor = scores_of(graph, node); tensor >= 0) scores.push_back(tensor);
  }
  return scores;
}

}  // namespace

void refuse_label_leaks(Graph const& graph, Position const& model) {
  if (!graph.task->read) return;
  auto const from_labels = made_from(graph, InputRole::labels);
  auto const from_ids = made_from(graph, InputRole::ids);
  for (auto const* node : nodes_behind(graph, predictions_of(graph))) {
    auto const reads = [&](std::vector<bool> const& marked, std::size_t operand) {
      return marked[node->inputs[std::min(operand, node->inputs.size() - 1)]];
    };
    if (std::ranges::any_of(node->inputs, [&](TensorId input) { return from_labels[input]; })) {
      throw InputError(model,
                       fmt::format("the model is to predict its labels, but {} reads them on the "
                                   "way to that prediction. Give the labels only to the loss and "
                                   "the metrics, or set the model file's `task` to generic.",
                                   node->name));
    }
    // The second operand has the keys. Attending to another input, such as an image, is no leak.
    if (graph.task->causal && node->op->mixer && looks_ahead(graph, *node) && reads(from_ids, 1)) {
      throw InputError(
          model, fmt::format("the model is to predict each next token, but {} can see it. Give "
                             "that node `causal: true`, or the model file another `task`.",
                             node->name));
    }
  }
}

}  // namespace keel
