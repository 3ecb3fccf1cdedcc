#pragma once

#include <keel/graph.hpp>
#include <vector>

namespace keel {

/// A model without the layers that repeat an earlier one: to estimate with, not to run.
struct ShortModel {
  Graph graph;
  /// For each node of the whole model, the one that stands for it: itself, if it was kept.
  std::vector<int> twin_of_node;
};

ShortModel shorten(Graph const& whole);

}  // namespace keel
