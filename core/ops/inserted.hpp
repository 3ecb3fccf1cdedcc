#pragma once

#include <keel/rewriter.hpp>

// The nodes that Keel puts into a graph by itself.
namespace keel::ops {

constexpr char const* to_dtype = "cast";

/// Replaces `node` by one that picks tokens: of the first operand, those that the second names.
void take_tokens(GraphRewriter& graph, Node const& node, std::vector<TensorId> operands);
/// The same as a new tensor of that name.
TensorId taken_tokens(GraphRewriter& graph, Node beside, std::string name,
                      std::vector<TensorId> operands);

}  // namespace keel::ops
