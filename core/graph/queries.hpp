#pragma once

#include <keel/graph.hpp>
#include <optional>
#include <vector>

namespace keel {

/// The name of one of Graph::parameters.
inline std::string const& parameter_name(Graph const& graph, int parameter) {
  return graph.tensors[graph.parameters[parameter].tensor].name;
}

/// The elements of all parameters.
std::int64_t parameter_count(Graph const& graph);

OpSite site_of(Graph const& graph, Node const& node);

/// Refuses gradients that do not fit the site, naming `node`.
std::vector<Gradient> gradients_of(OpDef const& op, OpSite const& site, std::string const& node);
std::vector<Gradient> gradients_of(Graph const& graph, Node const& node);

/// Applies a rule, or the default of one FLOP for each element of `written`.
double count_flops(FlopRule const& rule, OpSite const& site,
                   std::vector<TensorType> const& written);

/// The op's own ways to split, or the default of splitting by examples.
std::vector<Split> splits_of(OpDef const& op, OpSite const& site, int degree);

/// The nodes that Graph::logits depends on, in order.
std::vector<Node> nodes_for_logits(Graph const& graph);

/// For each tensor, the index of the node that makes it, or -1.
std::vector<int> producers_of(Graph const& graph);

/// For each tensor, whether the loss's gradient flows back to it.
std::vector<bool> reached_by_gradients(Graph const& graph);

/// Whether a tensor has the form of a Count's marks for those items.
bool marks_items(TensorType const& marks, TensorType const& items);

/// The scores, too large to hold whole, from which a node makes a loss; or -1.
TensorId scores_of(Graph const& graph, Node const& loss);

/// Whether a node is a language model's own loss: that of its logits, for each token.
bool scores_tokens(Graph const& graph, Node const& node);

/// What the nodes that read an int32 tensor make of its values.
struct IntegerUse {
  bool labels = false;                // of a loss or a metric
  std::optional<std::int64_t> limit;  // they are indices below this
};

IntegerUse integer_use(Graph const& graph, TensorId tensor);

}  // namespace keel
