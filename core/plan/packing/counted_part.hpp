#pragma once

#include <keel/graph.hpp>

namespace keel {

/// For each node, whether it needs only the tokens that count: the heads do, and whatever comes
/// between them and the last layer.
std::vector<bool> counted_part(Graph const& graph);

}  // namespace keel
