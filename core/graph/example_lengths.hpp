#pragma once

#include <cstdint>
#include <keel/graph.hpp>
#include <span>

// The operand `lengths` of a node with a LengthRule is an input that the engine fills.
namespace keel {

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
