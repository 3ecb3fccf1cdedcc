#pragma once

#include <vector>

#include "plan/sharding/policy.hpp"

namespace keel {

/// The runs of nodes between which a pipeline may be cut.
struct Units {
  std::vector<LayoutUnit> list;
  std::vector<int> of_node;
};

/// `inside_layers` is LayoutDef::cuts_inside_layers.
Units make_units(Job const& job, std::vector<ParameterPolicy> const& policies, bool inside_layers);

/// For each node, the number of its run of nodes that no pipeline cuts, whatever the nodes cost.
std::vector<int> uncut_runs(Graph const& graph);

}  // namespace keel
