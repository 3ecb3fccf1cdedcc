#pragma once

#include <vector>

#include "loader_checks.hpp"

namespace keel::test {

using Texts = std::vector<std::string>;

inline Node const& node_named(Graph const& graph, std::string const& name) {
  for (auto const& node : graph.nodes) {
    if (node.name == name) return node;
  }
  throw std::out_of_range("no node " + name);
}

inline Parameter const& parameter_named(Graph const& graph, std::string const& name) {
  for (auto const& parameter : graph.parameters) {
    if (graph.tensors[parameter.tensor].name == name) return parameter;
  }
  throw std::out_of_range("no parameter " + name);
}

inline Shape shape_of(Graph const& graph, std::string const& parameter) {
  return graph.tensors[parameter_named(graph, parameter).tensor].type.shape;
}

inline Texts inputs_of(Graph const& graph, std::string const& node) {
  Texts names;
  for (auto const input : node_named(graph, node).inputs)
    names.push_back(graph.tensors[input].name);
  return names;
}

inline Texts parameter_names(Graph const& graph) {
  Texts names;
  for (auto const& parameter : graph.parameters)
    names.push_back(graph.tensors[parameter.tensor].name);
  return names;
}

inline std::int64_t trained_elements(Graph const& graph) {
  std::int64_t count = 0;
  for (auto const& parameter : graph.parameters) {
    if (!parameter.frozen) count += elements(graph.tensors[parameter.tensor].type.shape);
  }
  return count;
}

}  // namespace keel::test
