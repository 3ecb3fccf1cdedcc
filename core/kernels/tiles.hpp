#pragma once

#include <keel/kernel.hpp>

#include "base/arithmetic.hpp"

namespace keel::kernels {

/// Long rows are cut into tiles, so that a few of them still keep every worker busy.
struct Tiles {
  static constexpr Index size = Row::workers == 1 ? 2048 : 256;

  explicit Tiles(Index row_width) : width(row_width), per_row(ceil_div(width, size)) {}
  KEEL_INLINE Index row(Index tile) const { return tile / per_row; }
  KEEL_INLINE Index first(Index tile) const { return tile % per_row * size; }
  KEEL_INLINE Index length(Index tile) const {
    return width - first(tile) < size ? width - first(tile) : size;
  }

  Index width;
  Index per_row;
};

}  // namespace keel::kernels
