#pragma once

#include <vector>

#include "plan/box.hpp"
#include "plan/sharding/mesh_layout.hpp"

namespace keel {

/// How a node takes its inputs and leaves its outputs.
struct NodePlacements {
  std::vector<Placements> inputs;
  std::vector<Placements> outputs;
};

/// How a node's backward pass leaves the gradient of one of its inputs: partial wherever the ranks
/// did different work with the same copy.
Placements gradient_placements(NodePlacements const& node, int input);

/// Placements for the forward graph. Gradients follow from them.
struct Sharding {
  std::vector<Placements> tensors;  // never partial: sums are completed at once
  std::vector<NodePlacements> nodes;
  Placements
      fed;  // how inputs arrive from the host: by examples, over the axes that split the batch
};

/// Starts from the placements that the layouts pinned, and picks for each node and axis the split
/// that moves the fewest bytes.
Sharding propagate(Job const& job, MeshLayout const& mesh_layout);

}  // namespace keel
