#pragma once

#include <cstdint>
#include <keel/graph.hpp>
#include <span>

// A node may treat a token by the length of the example that it is in. Such a node has these attrs,
// and the compiler gives it the operand `lengths`: int32 [batch, seq], which the engine fills.
namespace keel {

/// `attrs`, for a node that treats all examples of up to `limit` tokens alike. With `two_ways` it
/// treats all longer ones alike too.
Value following_lengths(Value const& attrs, std::int64_t limit, bool two_ways);

bool needs_example_lengths(Graph const& graph);

/// With that operand as the graph's last input, if it needs it.
Graph with_example_lengths(Graph graph);

/// Writes one example's row of that input. The last document's length fills the padding too.
void write_example_lengths(std::span<std::int64_t const> documents, std::span<std::int32_t> row);

/// Whether a text's tokens are treated the same at these two lengths of it.
bool treats_alike(Graph const& graph, std::int64_t one, std::int64_t other);

/// Whether the model fits itself to each length, and so has no longest.
bool stretches_to_any_length(Graph const& graph);

}  // namespace keel
