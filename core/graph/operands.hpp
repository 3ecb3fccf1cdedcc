#pragma once

#include <keel/graph.hpp>

namespace keel {

/// The site's attrs, with names for the optional inputs that it was given by position.
Value with_named_operands(OpDef const& op, OpSite const& site);

/// Whether the node's op takes places, and its first input has a token at each of [batch, seq].
bool takes_places(Graph const& graph, Node const& node);

/// Gives such a node `places` as its last operand; see <keel/places.hpp>. The caller infers its
/// outputs again if their shapes change.
void append_places(Node& node, TensorId places, std::int64_t padded_length);

}  // namespace keel
