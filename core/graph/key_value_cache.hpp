#pragma once

#include <keel/graph.hpp>
#include <string>

namespace keel {

class Catalog;

/// Why each new token needs the model run on all earlier ones again; empty if it does not.
std::string obstacle_to_caching(Graph const& model, Catalog const& catalog);

/// A causal model of one example, remade to take up to `tokens` new tokens at a time and to give
/// the logits of the last. Its attention keeps the keys and values of the model's whole length in
/// frozen parameters. It has one more input, the last: the places of the new tokens.
Graph with_key_value_cache(Graph const& model, std::int64_t tokens, Catalog const& catalog);

/// Whether a graph was made by with_key_value_cache.
bool takes_new_tokens(Graph const& graph);

/// Fills the ids of such a graph after the last new token.
constexpr std::int32_t no_token = -1;

}  // namespace keel
