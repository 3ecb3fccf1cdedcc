#pragma once

#include <keel/rewriter.hpp>
#include <string>

namespace keel {

/// Why each new token needs the model run on all earlier ones again; empty if it does not.
std::string obstacle_to_caching(Graph const& model);

/// A causal model of one example, remade to take up to `tokens` new tokens at a time and to give
/// the logits of the last. Its mixers' states, such as keys and values, join the frozen parameters.
/// It has one more input, the last: the places of the new tokens.
Graph with_key_value_cache(Graph model, std::int64_t tokens, Catalog const& catalog);

/// Whether the cache of such a model still serves a text that goes back to an earlier token.
bool can_go_back(Graph const& model);

/// Fills the ids of such a graph after the last new token.
constexpr std::int32_t no_token = -1;

}  // namespace keel
