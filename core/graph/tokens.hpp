#pragma once

#include <keel/graph.hpp>
#include <string>

// How nodes treat tokens. Packing, context ranks, sampling and token loops all go by this.
namespace keel {

enum class TokenBehaviour {
  none,  // it has no tokens
  one_by_one,
  by_position,
  mixes,
  reduces,
  unknown,  // its tokens have to stay where they are
};

TokenBehaviour token_behaviour(Graph const& graph, Node const& node);

/// For a message: why a node's behaviour is unknown.
std::string why_unknown(Graph const& graph, Node const& node);

/// Whether a node mixes tokens, and lets one depend on later ones.
bool looks_ahead(Graph const& graph, Node const& node);

/// The operand of a mixer that marks padding, or -1.
TensorId mask_of(Node const& node);

/// The operand of a reducer that marks the tokens which it reads, or -1.
TensorId marks_of_reducer(Node const& node);

/// Whether a node can run on each index of its first `leading` dimensions apart from the others.
bool splits_by_items(OpDef const& op, OpSite const& site, int leading);

/// Gives a node `places` as its last operand; see <keel/places.hpp>.
void append_places(Node& node, TensorId places, std::int64_t padded_length);

}  // namespace keel
