#pragma once

#include <keel/gemm.hpp>

#include "array.hpp"

namespace keel::test {

/// Tries every transposition, with padded rows, batches and accumulation, on sizes that cross each
/// kind of block.
void check_products(std::function<void(Launch const&, Gemm const&)> const& multiply, DType operands,
                    DType result);

}  // namespace keel::test
