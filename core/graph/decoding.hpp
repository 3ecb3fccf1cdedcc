#pragma once

#include <keel/rewriter.hpp>
#include <string>

#include "graph/decoding_sizes.hpp"

namespace keel {

/// Why each new token needs the model run on all earlier ones again; empty if it does not.
std::string obstacle_to_caching(Graph const& model);

/// What a mixer keeps of the texts that are being written.
struct DecodingState {
  TensorId tensor = -1;
  bool by_position = false;
  bool pooled = false;  // it has a row for each cached token, and else a part for each slot
};

/// A causal model, remade to take the new tokens of several texts end to end. Its logits are those
/// of the tokens that `asking` names. A tensor that it has no use for is -1.
struct DecodingGraph {
  Graph graph;         // its first inputs, and all its parameters, are the model's
  bool caches = true;  // if not, it takes one whole text, padded
  TensorId asking = -1;
  TensorId places = -1;
  TensorId lengths = -1;  // of graph/example_lengths.hpp
  TensorId cache_rows = -1;
  std::vector<DecodingState> states;
};

/// The attr of a mixer that is called for one text at a time: how many operands before the last are
/// its states.
constexpr char const* states_by_text = "states_by_text";

/// A model that allows no cache has to be built for one example of `sizes.length`, and one slot.
DecodingGraph decoding_graph(Graph model, Decoding const& sizes, Catalog const& catalog);

}  // namespace keel
