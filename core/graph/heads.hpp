#pragma once

#include <keel/graph.hpp>
#include <vector>

namespace keel {

/// The nodes from a product whose result is too large to hold whole, like logits, to the losses and
/// metrics. Products whose results meet again share a head.
struct Head {
  std::vector<int> nodes;         // rising; the first is such a product
  std::vector<TensorId> widened;  // those results
  /// Whether it leads to a reducer, so that no gradient is known until all its tokens have run.
  bool is_reduced = false;
};

/// In the order of their first nodes.
std::vector<Head> find_heads(Graph const& graph);

}  // namespace keel
