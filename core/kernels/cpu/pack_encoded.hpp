#pragma once

#include <keel/gemm.hpp>

#include "kernels/cpu/tiles.hpp"

namespace keel::cpu {

/// Packs [k, n] of an encoded `b`, from that row and column on, as pack_right or, if `paired`,
/// pack_right_pairs would pack its values. k is at most twice GemmBlocks::most_depth if `paired`,
/// and otherwise once.
void pack_encoded(Matrix const& b, Index row, Index column, Index k, Index n, bool paired,
                  float* packed);

}  // namespace keel::cpu
