#include <algorithm>
#include <keel/rewriter.hpp>

#include "ops/rules.hpp"

namespace keel::ops {
namespace {

/// Only keys and values travel, so they need tensors of their own.
void separate_queries(GraphRewriter& graph, Node& attention) {
  auto const shape = graph.type(attention.outputs[0]).shape;
  auto parts = graph.emit(attention, "/parts", "split", {attention.inputs[0]},
                          Value::map({{"axis", 2}, {"parts", 3}}));
  for (std::size_t i = 0; i < parts.size(); ++i) {
    parts[i] = graph.emit(attention, {'/', "qkv"[i]}, "reshape", {parts[i]},
                          Value::map({{"shape", Value::list({shape.begin(), shape.end()})}}))[0];
  }
  attention.inputs.erase(attention.inputs.begin());
  attention.inputs.insert(attention.inputs.begin(), parts.begin(), parts.end());
}

/// Moves what only the queries need to the end, so that it runs while the keys and values travel.
void put_queries_last(Graph& graph, Node const& attention) {
  std::vector<bool> needed_sooner(graph.tensors.size(), false);
  std::vector<bool> feeds_queries(graph.tensors.size(), false);
  feeds_queries[attention.inputs[0]] = true;
  for (std::size_t i = 1; i < attention.inputs.size(); ++i)
    needed_sooner[attention.inputs[i]] = true;

  std::vector<Node> sooner;
  std::vector<Node> later;
  while (!graph.nodes.empty() && graph.nodes.back().unit == attention.unit) {
    auto& node = graph.nodes.back();
    auto const makes = [&](std::vector<bool> const& marked) {
      return std::ranges::any_of(node.outputs, [&](TensorId output) { return marked[output]; });
    };
    bool const waits = makes(feeds_queries) && !makes(needed_sooner);
    for (auto const input : node.inputs) (waits ? feeds_queries : needed_sooner)[input] = true;
    (waits ? later : sooner).push_back(std::move(node));
    graph.nodes.pop_back();
  }
  graph.nodes.insert(graph.nodes.end(), sooner.rbegin(), sooner.rend());
  graph.nodes.insert(graph.nodes.end(), later.rbegin(), later.rend());
}

}  // namespace

void attend_across_stripes(GraphRewriter& graph, Node& attention, int stripes) {
  if (required_operands(attention.attrs, attention.inputs.size()) == 1)
    separate_queries(graph, attention);
  put_queries_last(graph.graph(), attention);
  attention.attrs = attention.attrs.with("stripes", stripes);
}

}  // namespace keel::ops
