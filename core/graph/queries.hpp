#pragma once

#include <optional>
#include <vector>

#include "graph/graph.hpp"

namespace keel {

/// The name of one of Graph::parameters.
inline std::string const& parameter_name(Graph const& graph, int parameter) {
  return graph.tensors[graph.parameters[parameter].tensor].name;
}

/// The elements of all parameters.
std::int64_t parameter_count(Graph const& graph);

OpSite site_of(Graph const& graph, Node const& node);

std::vector<Gradient> gradients_of(Graph const& graph, Node const& node);

/// Applies a rule, or the default of one FLOP for each element of `written`.
double count_flops(FlopRule const& rule, OpSite const& site,
                   std::vector<TensorType> const& written);

/// The op's own ways to split, or the default of splitting by examples.
std::vector<Split> splits_of(OpDef const& op, OpSite const& site, int degree);

/// For each tensor, the index of the node that makes it, or -1.
std::vector<int> producers_of(Graph const& graph);

/// For each tensor, whether the loss's gradient flows back to it.
std::vector<bool> reached_by_gradients(Graph const& graph);

/// The labels that say which of a loss's or a metric's items count, or -1 if all do.
TensorId labels_of(Graph const& graph, TensorId items);

/// What the nodes that read an int32 tensor make of its values.
struct IntegerUse {
  bool labels = false;                // of a loss or a metric
  std::optional<std::int64_t> limit;  // they are indices below this
};

IntegerUse integer_use(Graph const& graph, TensorId tensor);

/// The node that makes the first tensor which is too large to hold whole, or -1.
int find_head(Graph const& graph);

}  // namespace keel
