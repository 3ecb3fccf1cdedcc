#pragma once

#include "kernels/cpu/tiles.hpp"

/// Operands for bf16 instructions. Each word, typed as a float, holds two elements that are
/// neighbours in k, the first in its low half. A last element without a neighbour gets a zero.
namespace keel::cpu {

constexpr Index words_for(Index elements) { return (elements + 1) / 2; }

/// [rows, columns] of bf16, or of fp32 that they round, as [rows, words_for(columns)] and as
/// [words_for(rows), columns].
void pair_along(Stored const& source, Index rows, Index columns, float* words, Index stride);
void pair_down(Stored const& source, Index rows, Index columns, float* words, Index stride);

/// The transpose of pair_down's result: [columns, words_for(rows)].
void pair_down_turned(Stored const& source, Index rows, Index columns, float* words, Index stride);

/// Like pack_left and pack_right, for bf16. A left operand may be left where it is.
Left pack_left_pairs(Instructions instructions, Stored const& source, bool transposed, Index m,
                     Index k, float* packed);
Right pack_right_pairs(Stored const& source, bool transposed, Index k, Index n, float* packed);

}  // namespace keel::cpu
