#include "graph/example_lengths.hpp"

#include <algorithm>

#include "graph/queries.hpp"

namespace keel {
namespace {

std::optional<LengthRule> length_rule(Graph const& graph, Node const& node) {
  return node.op->by_length ? node.op->by_length(site_of(graph, node)) : std::nullopt;
}

/// No example can be longer than its padded row.
bool needs_lengths(Graph const& graph, Node const& node) {
  auto const rule = length_rule(graph, node);
  if (!rule) return false;
  auto const& type = graph.tensors[node.inputs[0]].type;
  return has_tokens(type) && padded_length(node.attrs, type.shape[1]) > rule->up_to;
}

/// As the first optional operand, since places have to stay the last.
void give_lengths(Node& node, TensorId lengths) {
  auto names = optional_operands(node.attrs);
  node.inputs.insert(node.inputs.end() - std::ssize(names), lengths);
  names.insert(names.begin(), "lengths");
  node.attrs = node.attrs.with("operands", Value::list(names));
}

}  // namespace

bool needs_example_lengths(Graph const& graph) {
  return std::ranges::any_of(graph.nodes,
                             [&](Node const& node) { return needs_lengths(graph, node); });
}

Graph with_example_lengths(Graph graph) {
  TensorId lengths = -1;
  for (auto& node : graph.nodes) {
    if (!needs_lengths(graph, node)) continue;
    auto const tokens = graph.tensors[node.inputs[0]].type;
    Shape const shape{tokens.shape[0], tokens.shape[1]};
    if (lengths < 0) {
      lengths = static_cast<TensorId>(graph.tensors.size());
      graph.tensors.push_back({"examples/lengths", {DType::i32, shape, 2, tokens.extent}});
      graph.inputs.push_back({lengths});
    }
    if (graph.tensors[lengths].type.shape != shape) {
      throw InputError(node.name +
                       " follows each example's length, but its sequence is not as long as that "
                       "of another such node. Give it a scaling that is fixed.");
    }
    give_lengths(node, lengths);
  }
  return graph;
}

void write_example_lengths(std::span<std::int64_t const> documents, std::span<std::int32_t> row) {
  for (auto const& length : documents) {
    auto const tokens =
        &length == &documents.back() ? std::ssize(row) : std::min(length, std::ssize(row));
    std::fill_n(row.begin(), tokens, static_cast<std::int32_t>(length));
    row = row.subspan(tokens);
  }
}

bool treats_alike(Graph const& graph, std::int64_t one, std::int64_t other) {
  return one == other || std::ranges::all_of(graph.nodes, [&](Node const& node) {
           auto const rule = length_rule(graph, node);
           return !rule || std::max(one, other) <= rule->up_to ||
                  (std::min(one, other) > rule->up_to && rule->alike_beyond);
         });
}

bool stretches_to_any_length(Graph const& graph) {
  return std::ranges::any_of(graph.nodes, [&](Node const& node) {
    auto const rule = length_rule(graph, node);
    return rule && !rule->alike_beyond;
  });
}

}  // namespace keel
