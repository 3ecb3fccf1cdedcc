#pragma once

#include <keel/graph.hpp>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace keel {

/// A graph while it is being loaded. A unit is opened before the units that it turns out to need
/// and closed after them, so the nodes of several units may be interleaved.
class Draft {
 public:
  Graph graph;

  int open_unit(std::string name, bool is_layer);
  void close_unit(int unit) { closed_.push_back(unit); }

  TensorId add_tensor(std::string name, TensorType type);
  /// Infers its outputs, and returns its index.
  std::size_t add_node(Node node);
  /// Names a node and its outputs.
  void name_node(std::size_t index, std::string const& name);

  Parameter& add_parameter(std::string const& name, TensorType type);
  /// Null if there is none.
  Parameter* parameter_named(std::string const& name);

  /// Keeps what the loss, the metrics and the logits need, with units in the order of closing.
  /// Freezes the parameters that the loss does not depend on.
  Graph finish() const;

 private:
  struct Unit {
    std::string name;
    bool is_layer = false;
  };

  std::vector<Unit> units_;
  std::vector<int> closed_;
  std::map<std::string, std::size_t> parameters_;
  std::set<std::string> names_;
};

/// Adds a node's outputs to the graph's tensors, without names.
void infer_outputs(Graph& graph, Node& node);
/// After the node: NAME, NAME/1 and so on.
void name_outputs(Graph& graph, Node const& node);

}  // namespace keel
