#include "plan/packing/counted_part.hpp"

#include <algorithm>

#include "graph/heads.hpp"
#include "graph/measures.hpp"
#include "graph/queries.hpp"
#include "graph/tokens.hpp"

namespace keel {

std::vector<bool> counted_part(Graph const& graph) {
  std::vector<bool> part(graph.nodes.size(), false);
  for (auto const& head : find_heads(graph)) {
    for (auto const node : head.nodes) part[node] = true;
  }

  std::vector<bool> needed_whole(graph.tensors.size(), false);
  std::vector<bool> is_labels(graph.tensors.size(), false);
  auto const producers = producers_of(graph);
  auto const means = all_means(graph);
  for (auto const& [items, count, factor, is_largest] : means) {
    if (count.marks >= 0) is_labels[count.marks] = true;
    if (part[producers[items]] && count.kind == Count::Kind::labels) continue;
    needed_whole[items] = true;
    if (count.marks >= 0) needed_whole[count.marks] = true;
  }

  auto const is_needed = [&](TensorId tensor) { return needed_whole[tensor]; };
  auto const is_integer = [&](TensorId id) { return graph.tensors[id].type.dtype == DType::i32; };
  auto const can_join = [&](Node const& node) {
    return token_behaviour(graph, node) == TokenBehaviour::one_by_one &&
           std::ranges::none_of(node.outputs, is_needed);
  };
  for (auto index = graph.nodes.size(); index-- > 0;) {
    auto const& node = graph.nodes[index];
    if (node.layer < 0 && can_join(node) && std::ranges::none_of(node.inputs, is_integer))
      part[index] = true;
    if (node.op->labels_input >= 0) is_labels[node.inputs[node.op->labels_input]] = true;
    if (part[index]) continue;
    // The tokens that a reducer reads in its first input count too.
    for (auto const input : std::span(node.inputs).subspan(marks_of_reducer(node) >= 0 ? 1 : 0))
      needed_whole[input] = true;
  }

  // Its labels are fed in the order of its tokens, so nothing else may read them.
  auto const is_foreign = [&](TensorId input) {
    return is_integer(input) && (needed_whole[input] || !is_labels[input] || producers[input] >= 0);
  };
  bool is_sound = std::ranges::none_of(means, [&](Mean const& mean) {
    return part[producers[mean.items]] && mean.count.marks >= 0 && needed_whole[mean.count.marks];
  });
  for (std::size_t index = 0; is_sound && index < part.size(); ++index) {
    auto const& node = graph.nodes[index];
    is_sound = !part[index] || (can_join(node) && std::ranges::none_of(node.inputs, is_foreign));
  }
  return is_sound ? part : std::vector(part.size(), false);
}

}  // namespace keel
