#pragma once

#include <keel/gemm.hpp>

#include "kernels/cpu/tiles.hpp"

namespace keel::cpu {

/// Element [row, column] of one operand of a batch.
inline Stored element(Matrix const& matrix, Index item, Index row, Index column) {
  auto const stored =
      Stored{matrix.data, matrix.dtype, matrix.stride}.at(0, item * matrix.batch_stride);
  return matrix.transposed ? stored.at(column, row) : stored.at(row, column);
}

}  // namespace keel::cpu
