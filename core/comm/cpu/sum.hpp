#pragma once

#include <cstddef>
#include <keel/tensor.hpp>
#include <span>

namespace keel {

/// to = sources[0] + sources[1] + ..., from left to right, in fp32 or wider, rounded once.
/// `to` may be one of the sources.
void sum_in_order(DType dtype, std::span<std::byte const* const> sources, std::byte* to,
                  std::int64_t count);

}  // namespace keel
