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

/// The part of a product that makes c's rows from `first` on.
inline Gemm from_row(Gemm product, Index first) {
  product.m -= first;
  product.a.data = element(product.a, 0, first, 0).data;
  product.c.data = element(product.c, 0, first, 0).data;
  return product;
}

/// The part that adds the terms from `first` on.
inline Gemm from_depth(Gemm product, Index first) {
  product.k -= first;
  product.a.data = element(product.a, 0, 0, first).data;
  product.b.data = element(product.b, 0, first, 0).data;
  product.accumulate = true;
  return product;
}

}  // namespace keel::cpu
