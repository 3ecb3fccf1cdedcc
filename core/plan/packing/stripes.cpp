#include "plan/packing/stripes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <keel/operands.hpp>

#include "graph/draft.hpp"
#include "spec/catalog.hpp"

namespace keel {
namespace {

/// Only keys and values travel, so they need tensors of their own.
void separate_queries(Graph& graph, Node& attention, Catalog const& catalog) {
  auto const emit = [&](std::string const& suffix, char const* op, TensorId input, Value attrs) {
    auto& node = graph.nodes.emplace_back(Node{attention.name + "/" + suffix,
                                               &catalog.ops.at(op),
                                               std::move(attrs),
                                               {input},
                                               {},
                                               attention.tags,
                                               attention.unit,
                                               attention.layer});
    infer_outputs(graph, node);
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      graph.tensors[node.outputs[i]].name = i == 0 ? node.name : fmt::format("{}/{}", node.name, i);
    return node.outputs;
  };
  auto const shape = graph.tensors[attention.outputs[0]].type.shape;
  auto parts = emit("parts", "split", attention.inputs[0], Value::map({{"axis", 2}, {"parts", 3}}));
  for (std::size_t i = 0; i < parts.size(); ++i) {
    parts[i] = emit({"qkv"[i]}, "reshape", parts[i],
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
      return std::any_of(node.outputs.begin(), node.outputs.end(),
                         [&](TensorId output) { return marked[output]; });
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

MeshAxis const* token_axis(Mesh const& mesh) {
  MeshAxis const* found = nullptr;
  for (auto const& axis : mesh.axes) {
    if (!axis.layout->splits_tokens || axis.degree == 1) continue;
    if (found != nullptr) refuse_stripes(axis, "parallel." + found->layout->name + " does already");
    found = &axis;
  }
  return found;
}

void prepare_for_stripes(Job& job, MeshAxis const& axis) {
  auto& graph = job.graph;
  auto const* const attention = &job.catalog->ops.at("attention");
  for (auto& node : std::exchange(graph.nodes, {})) {
    if (node.op == attention) {
      if (required_operands(node.attrs, node.inputs.size()) == 1)
        separate_queries(graph, node, *job.catalog);
      put_queries_last(graph, node);
      node.attrs = node.attrs.with("stripes", axis.degree);
    }
    graph.nodes.push_back(std::move(node));
  }
}

void refuse_stripes(MeshAxis const& axis, std::string const& obstacle) {
  throw InputError(axis.options["degree"].position(),
                   fmt::format("parallel.{} cannot deal tokens to {} ranks, since {}. Give those "
                               "ranks to parallel.tensor or parallel.data.",
                               axis.layout->name, axis.degree, obstacle));
}

}  // namespace keel
