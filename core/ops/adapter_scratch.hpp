#pragma once

#include "base/arithmetic.hpp"

namespace keel::scratch {

/// Several weights, or their fp32 gradients, as one matrix.
constexpr std::int64_t stack_bytes(std::int64_t rows, std::int64_t columns) {
  return round_up(rows * columns * 4, 256);
}

}  // namespace keel::scratch
