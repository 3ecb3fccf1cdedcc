#pragma once

#include <set>
#include <stdexcept>
#include <string>
#include <string_view>

#include "graph/model_file.hpp"
#include "ops/builtin.hpp"
#include "spec/yaml.hpp"

// What must hold of the model loader for any input at all. The fuzzers and the seeded tests share
// these.
namespace keel::test {

inline Catalog const& op_catalog() {
  static Catalog const catalog = [] {
    Catalog ops;
    add_builtin_ops(ops);
    // All that the loader asks of the shipped tasks, so that it needs no plugins.
    ops.add(ObjectiveDef{.name = "causal_lm", .labels_are_tokens = true, .causal = true});
    ops.add(ObjectiveDef{.name = "masked_lm", .labels_are_tokens = true});
    for (auto const* name : {"classification", "generic"}) ops.add(ObjectiveDef{.name = name});
    return ops;
  }();
  return catalog;
}

/// Throws unless the graph is as graph.hpp describes it.
inline void check_graph(Graph const& graph) {
  auto const require = [](bool holds, std::string const& what) {
    if (!holds) throw std::logic_error("malformed graph: " + what);
  };
  std::set<TensorId> made;
  std::set<std::string> tensor_names;
  auto const make = [&](TensorId tensor) {
    auto const& name = graph.tensors.at(tensor).name;
    require(made.insert(tensor).second, name + " has two sources");
    require(!name.empty() && tensor_names.insert(name).second, "two tensors are called " + name);
  };
  for (auto const& input : graph.inputs) make(input.tensor);
  for (auto const& parameter : graph.parameters) {
    make(parameter.tensor);
    auto const& shape = graph.tensors[parameter.tensor].type.shape;
    require(parameter.init.kind != Init::Kind::model, "a parameter has no init");
    require(parameter.split_hint < std::ssize(shape), "a split hint is out of range");
    require(elements(shape) % parameter.rows == 0, "a parameter's rows do not divide it");
  }
  std::set<std::string> node_names;
  int unit = 0;
  for (auto const& node : graph.nodes) {
    require(node_names.insert(node.name).second, "two nodes are called " + node.name);
    require(node.unit == unit || node.unit == unit + 1, node.name + " is out of unit order");
    require(node.layer < graph.layers, node.name + " is in no layer of the graph");
    unit = node.unit;
    for (auto const input : node.inputs)
      require(made.contains(input), node.name + " comes too early");
    for (auto const output : node.outputs) make(output);
  }
  require(unit + 1 == std::ssize(graph.units), "a unit is empty");
  require(made.size() == graph.tensors.size(), "a tensor has no source");
  auto const& loss = graph.tensors.at(graph.loss.at(0).means.at(0).items).type;
  require(loss.dtype == DType::f32 && loss.leading > 0, "the loss is not fp32 for each item");
}

/// Returns whether the model was accepted.
inline bool check_model_text(std::string_view text, Graph (*rewrite)(Graph const&) = nullptr) {
  try {
    auto const graph =
        build_graph(parse_yaml(text, "model.yaml"), {{}, 2, 6, DType::bf16}, op_catalog());
    check_graph(graph);
    if (rewrite != nullptr) check_graph(rewrite(graph));
    return true;
  } catch (InputError const&) {
    return false;
  }
}

}  // namespace keel::test
