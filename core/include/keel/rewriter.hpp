#pragma once

#include <keel/graph.hpp>
#include <map>
#include <string>
#include <vector>

namespace keel {

class Catalog;

/// The input that a node's op declares as its `weight`, or -1.
inline TensorId weight_of(Node const& node) {
  return node.op->weight ? node.inputs.at(node.op->weight->input) : -1;
}

/// Makes one graph from another. New nodes go after those that the graph has, so a rewrite that
/// inserts some takes all out, and puts each back with `keep` or `replace`.
class GraphRewriter {
 public:
  GraphRewriter(Graph& graph, Catalog const& catalog) : graph_(graph), catalog_(catalog) {}

  Graph& graph() const { return graph_; }
  TensorType type(TensorId tensor) const { return graph_.tensors[tensor].type; }
  std::string name(TensorId tensor) const { return graph_.tensors[tensor].name; }
  /// The model file's parameters that nodes read only as their `weight`. Merging into any other
  /// would change its other readers too.
  std::map<TensorId, Parameter> adaptable_weights() const;

  std::vector<Node> take_nodes();
  void keep(Node node) { graph_.nodes.push_back(std::move(node)); }

  /// Adds a primitive node in the unit, layer and tags of `beside`, and returns its outputs. Its
  /// name is that of `beside` and then `suffix`. `attrs` go as they are.
  std::vector<TensorId> emit(Node const& beside, std::string const& suffix, std::string const& op,
                             std::vector<TensorId> inputs, Value attrs = Value::map({}));
  /// Likewise, but the node takes over the outputs of `old`, whose readers stay as they are.
  void replace(Node const& old, std::string const& suffix, std::string const& op,
               std::vector<TensorId> inputs, Value attrs = Value::map({}));
  /// Keeps a node of one output, but has it write a new tensor, for `replace` to build on.
  TensorId keep_as_base(Node node);

  TensorId add_input(Tensor tensor, InputRole role = InputRole::other);
  /// Sets `parameter.tensor`.
  TensorId add_parameter(Tensor tensor, Parameter parameter);

 private:
  TensorId add_tensor(Tensor tensor);
  Node node_beside(Node const& beside, std::string const& suffix, std::string const& op,
                   std::vector<TensorId> inputs, Value attrs) const;

  Graph& graph_;
  Catalog const& catalog_;
};

}  // namespace keel
