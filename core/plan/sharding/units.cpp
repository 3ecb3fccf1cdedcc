#include "plan/sharding/units.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "graph/heads.hpp"
#include "graph/queries.hpp"

namespace keel {
namespace {

/// A smaller part of a layer, such as a norm alone, would be no work for a stage.
constexpr double least_share_of_a_layer = 0.05;

/// No cut may fall between a head and its loss, which run together, a few tokens at a time.
int last_unit_of(Graph const& graph) {
  auto const heads = find_heads(graph);
  if (heads.empty()) return std::max(0, static_cast<int>(graph.units.size()) - 1);
  return graph.nodes[heads.front().nodes.front()].unit;
}

/// Each node as a unit of its own. Only the gradients that training needs cost anything.
std::vector<LayoutUnit> node_costs(Graph const& graph,
                                   std::vector<ParameterPolicy> const& policies) {
  auto const reached = reached_by_gradients(graph);
  std::vector<bool> is_parameter(graph.tensors.size(), false);
  std::vector<bool> varies(graph.tensors.size(), false);
  for (std::size_t index = 0; index < policies.size(); ++index) {
    is_parameter[graph.parameters[index].tensor] = true;
    varies[graph.parameters[index].tensor] = !policies[index].frozen;
  }
  for (auto const& input : graph.inputs) varies[input.tensor] = input.wants_gradient;

  std::vector<LayoutUnit> costs;
  for (auto const& node : graph.nodes) {
    auto const site = site_of(graph, node);
    auto& cost =
        costs.emplace_back(LayoutUnit{node.name, count_flops(node.op->flops, site, site.outputs)});
    if (std::ranges::none_of(node.inputs, [&](TensorId input) { return varies[input]; })) continue;
    for (auto const output : node.outputs) varies[output] = true;
    if (std::ranges::none_of(node.outputs, [&](TensorId output) { return reached[output]; }))
      continue;
    for (auto const& gradient : gradients_of(graph, node)) {
      bool is_needed = false;
      bool is_of_weights = true;
      std::vector<TensorType> written;
      for (auto const input : gradient.of) {
        is_needed = is_needed || varies[node.inputs[input]];
        is_of_weights = is_of_weights && is_parameter[node.inputs[input]];
        written.push_back(site.inputs[input]);
      }
      if (!is_needed || gradient.kernel.empty()) continue;
      (is_of_weights ? cost.weight_gradient_flops : cost.input_gradient_flops) +=
          count_flops(gradient.flops, site, written);
    }
  }
  return costs;
}

/// For each node and for the end, how many tensors a cut before it would have to send.
std::vector<int> tensors_crossing(Graph const& graph) {
  auto const producers = producers_of(graph);
  auto last_reader = producers;
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    for (auto const input : graph.nodes[node].inputs) last_reader[input] = node;
  }
  std::vector<int> crossing(graph.nodes.size() + 1, 0);
  for (std::size_t tensor = 0; tensor < producers.size(); ++tensor) {
    if (producers[tensor] < 0) continue;
    ++crossing[producers[tensor] + 1];
    --crossing[last_reader[tensor] + 1];
  }
  std::partial_sum(crossing.begin(), crossing.end(), crossing.begin());
  return crossing;
}

bool is_narrow(int node, int begin, int end, std::vector<int> const& crossing) {
  return crossing[node] <= std::min(crossing[begin], crossing[end]);
}

/// The nodes in (begin, end) before which a layer may be cut.
std::vector<int> cuts_inside(int begin, int end, std::vector<LayoutUnit> const& costs,
                             std::vector<int> const& crossing) {
  double left = 0;
  for (int node = begin; node < end; ++node) left += costs[node].flops;
  auto const least = left * least_share_of_a_layer;
  std::vector<int> cuts;
  double behind = 0;
  for (int node = begin + 1; node < end; ++node) {
    behind += costs[node - 1].flops;
    left -= costs[node - 1].flops;
    if (!is_narrow(node, begin, end, crossing) || std::min(behind, left) <= least) continue;
    cuts.push_back(node);
    behind = 0;
  }
  return cuts;
}

}  // namespace

std::vector<int> uncut_runs(Graph const& graph) {
  auto const last_unit = last_unit_of(graph);
  auto const crossing = tensors_crossing(graph);
  auto const nodes = static_cast<int>(graph.nodes.size());
  std::vector<int> runs;
  for (int begin = 0, end = 0; begin < nodes; begin = end) {
    auto const& first = graph.nodes[begin];
    bool const is_last = first.unit >= last_unit;
    while (end < nodes && (is_last || graph.nodes[end].unit == first.unit)) ++end;
    for (int node = begin; node < end; ++node) {
      bool const may_cut = !is_last && first.layer >= 0 && is_narrow(node, begin, end, crossing);
      runs.push_back(node == begin || may_cut ? node : runs.back());
    }
  }
  return runs;
}

Units make_units(Job const& job, std::vector<ParameterPolicy> const& policies, bool inside_layers) {
  auto const& graph = job.graph;
  auto const last_unit = last_unit_of(graph);
  auto const costs = node_costs(graph, policies);
  auto const crossing = tensors_crossing(graph);
  auto const nodes = static_cast<int>(graph.nodes.size());

  Units units;
  for (int unit = 0, node = 0; unit <= last_unit; ++unit) {
    auto end = node;
    while (end < nodes && (unit == last_unit || graph.nodes[end].unit == unit)) ++end;
    bool const is_cut =
        inside_layers && unit < last_unit && node < end && graph.nodes[node].layer >= 0;
    auto const cuts = is_cut ? cuts_inside(node, end, costs, crossing) : std::vector<int>{};
    units.list.push_back({graph.units.at(unit)});
    for (; node < end; ++node) {
      if (std::ranges::binary_search(cuts, node))
        units.list.push_back({fmt::format("{} from {}", graph.units[unit], costs[node].name)});
      auto& sum = units.list.back();
      sum.flops += costs[node].flops;
      sum.input_gradient_flops += costs[node].input_gradient_flops;
      sum.weight_gradient_flops += costs[node].weight_gradient_flops;
      units.of_node.push_back(static_cast<int>(units.list.size()) - 1);
    }
  }
  return units;
}

}  // namespace keel
