#pragma once

#include <keel/tensor.hpp>
#include <span>

namespace keel {

/// How many elements go through the host at a time when state is read or written. Few enough to
/// stay in the cache, and to count for nothing beside the memory plan.
constexpr std::int64_t chunk_elements = std::int64_t{1} << 18;

/// Converts elements of any dtype to floats.
void to_floats(DType dtype, void const* from, std::span<float> to);
/// The reverse, rounding as the kernels do.
void from_floats(DType dtype, std::span<float const> from, void* to);

}  // namespace keel
