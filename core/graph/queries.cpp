#include "graph/queries.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "graph/measures.hpp"

namespace keel {
namespace {

bool all_below(std::vector<int> const& indices, std::size_t count) {
  return std::ranges::all_of(
      indices, [&](int index) { return index >= 0 && static_cast<std::size_t>(index) < count; });
}

bool is_well_formed(Gradient const& gradient, OpSite const& site) {
  if (gradient.from.empty() || !all_below(gradient.of, site.inputs.size()) ||
      !all_below(gradient.saved_inputs, site.inputs.size()) ||
      !all_below(gradient.from, site.outputs.size()) ||
      !all_below(gradient.saved_outputs, site.outputs.size())) {
    return false;
  }
  auto const same_shape = [&](int input) {
    return site.inputs[input].shape == site.outputs[gradient.from[0]].shape;
  };
  return !gradient.kernel.empty() || std::ranges::all_of(gradient.of, same_shape);
}

}  // namespace

std::int64_t parameter_count(Graph const& graph) {
  std::int64_t count = 0;
  for (auto const& parameter : graph.parameters) {
    count += elements(graph.tensors[parameter.tensor].type.shape);
  }
  return count;
}

OpSite site_of(Graph const& graph, Node const& node) {
  OpSite site{.attrs = node.attrs};
  for (auto const input : node.inputs) site.inputs.push_back(graph.tensors.at(input).type);
  for (auto const output : node.outputs) site.outputs.push_back(graph.tensors[output].type);
  return site;
}

std::vector<Gradient> gradients_of(Graph const& graph, Node const& node) {
  return gradients_of(*node.op, site_of(graph, node), node.name);
}

std::vector<Gradient> gradients_of(OpDef const& op, OpSite const& site, std::string const& node) {
  if (!op.gradients) return {};
  auto gradients = op.gradients(site);
  for (auto const& gradient : gradients) {
    if (is_well_formed(gradient, site)) continue;
    throw InputError(
        fmt::format("{}: op '{}' has a gradient '{}' that does not fit its {} inputs "
                    "and {} outputs.",
                    node, op.name, gradient.kernel, site.inputs.size(), site.outputs.size()));
  }
  return gradients;
}

double count_flops(FlopRule const& rule, OpSite const& site,
                   std::vector<TensorType> const& written) {
  if (rule) return rule(site);
  double flops = 0;
  for (auto const& type : written) flops += static_cast<double>(elements(type.shape));
  return flops;
}

std::vector<Split> splits_of(OpDef const& op, OpSite const& site, int degree) {
  if (op.splits) return op.splits(site, degree);
  Split split;
  for (auto const& type : site.inputs) {
    split.inputs.push_back(type.leading > 0 ? Placement::split(0) : Placement::replicated());
  }
  for (auto const& type : site.outputs) {
    if (type.leading == 0) return {};
    split.outputs.push_back(Placement::split(0));
  }
  return {split};
}

std::vector<Node> nodes_for_logits(Graph const& graph) {
  std::vector<bool> needed(graph.tensors.size(), false);
  needed[graph.logits] = true;
  std::vector<Node> nodes;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    auto const is_needed = [&](TensorId output) { return needed[output]; };
    if (std::ranges::none_of(node->outputs, is_needed)) continue;
    for (auto const input : node->inputs) needed[input] = true;
    nodes.push_back(*node);
  }
  return {nodes.rbegin(), nodes.rend()};
}

std::vector<int> producers_of(Graph const& graph) {
  std::vector<int> producers(graph.tensors.size(), -1);
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    for (auto const output : graph.nodes[index].outputs) producers[output] = index;
  }
  return producers;
}

std::vector<bool> reached_by_gradients(Graph const& graph) {
  std::vector<bool> reached(graph.tensors.size(), false);
  for (auto const& mean : loss_means(graph)) reached[mean.items] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (auto const& gradient : gradients_of(graph, *node)) {
      auto const has_gradient = [&](int output) { return reached[node->outputs[output]]; };
      if (std::ranges::none_of(gradient.from, has_gradient)) continue;
      for (auto const input : gradient.of) reached[node->inputs[input]] = true;
    }
  }
  return reached;
}

bool marks_items(TensorType const& marks, TensorType const& items) {
  return marks.dtype == DType::i32 && marks.leading > 0 &&
         marks.shape.size() <= items.shape.size() &&
         std::equal(marks.shape.begin(), marks.shape.end(), items.shape.begin());
}

TensorId scores_of(Graph const& graph, Node const& loss) {
  if (loss.op->loss.wide_scores) return loss.inputs[0];
  auto const before = loss.inputs.empty() ? -1 : producers_of(graph)[loss.inputs[0]];
  return before >= 0 && graph.nodes[before].op->loss.wide_scores ? graph.nodes[before].inputs[0]
                                                                 : -1;
}

bool scores_tokens(Graph const& graph, Node const& node) {
  if (node.op->labels_input < 0 || !has_tokens(graph.tensors[node.outputs[0]].type)) return false;
  auto const scores = scores_of(graph, node);
  return scores >= 0 && (graph.logits < 0 || scores == graph.logits);
}

IntegerUse integer_use(Graph const& graph, TensorId tensor) {
  constexpr auto unlimited = std::numeric_limits<std::int64_t>::max();
  struct Found {
    bool labels = false;
    std::int64_t limit = unlimited;  // that holds for every element
    std::int64_t of_parts = 0;       // the highest of the parts that are cut out of it, if any

    std::int64_t least() const { return of_parts > 0 ? std::min(limit, of_parts) : limit; }
  };
  auto const size = [&](TensorId id) { return elements(graph.tensors[id].type.shape); };
  std::vector<Found> found(graph.tensors.size());
  for (auto const& mean : all_means(graph)) {
    if (mean.count.kind == Count::Kind::labels) found[mean.count.marks].labels = true;
  }
  for (auto const& input : graph.inputs) {
    if (input.role == InputRole::labels) found[input.tensor].labels = true;
  }
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    auto const& op = *node->op;
    for (int index = 0; index < std::ssize(node->inputs); ++index) {
      auto const input = node->inputs[index];
      if (graph.tensors[input].type.dtype != DType::i32) continue;
      auto& use = found[input];
      use.labels = use.labels || index == op.labels_input;
      if (op.index_limit) use.limit = std::min(use.limit, op.index_limit(site_of(graph, *node)));
      if (!op.only_moves) continue;
      for (auto const output : node->outputs) {
        use.labels = use.labels || found[output].labels;
        if (size(output) >= size(input)) {
          use.limit = std::min(use.limit, found[output].least());
        } else {
          use.of_parts = std::max(use.of_parts, found[output].least());
        }
      }
    }
  }
  auto const limit = found[tensor].least();
  return {found[tensor].labels, limit == unlimited ? std::nullopt : std::optional(limit)};
}

}  // namespace keel
