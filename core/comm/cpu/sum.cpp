#include "comm/cpu/sum.hpp"

#include <algorithm>
#include <array>
#include <keel/half.hpp>

namespace keel {
namespace {

template <class Stored, class Wide>
void sum(std::span<std::byte const* const> sources, std::byte* to, std::int64_t count) {
  constexpr std::int64_t tile = 1024;
  std::array<Wide, tile> total;
  for (std::int64_t first = 0; first < count; first += tile) {
    auto const length = std::min(tile, count - first);
    auto const source = [&](std::size_t k) {
      return reinterpret_cast<Stored const*>(sources[k]) + first;
    };
    // Starting from 0.0 would turn a sum of -0.0s, which marks an untouched row, into 0.0.
    Stored const* term = source(0);
#pragma omp simd
    for (std::int64_t i = 0; i < length; ++i) total[i] = static_cast<Wide>(term[i]);
    for (std::size_t k = 1; k < sources.size(); ++k) {
      term = source(k);
#pragma omp simd
      for (std::int64_t i = 0; i < length; ++i) total[i] += static_cast<Wide>(term[i]);
    }
    auto* const result = reinterpret_cast<Stored*>(to) + first;
#pragma omp simd
    for (std::int64_t i = 0; i < length; ++i) result[i] = static_cast<Stored>(total[i]);
  }
}

}  // namespace

void sum_in_order(DType dtype, std::span<std::byte const* const> sources, std::byte* to,
                  std::int64_t count) {
  switch (dtype) {
    case DType::f32: return sum<float, float>(sources, to, count);
    case DType::bf16: return sum<BFloat16, float>(sources, to, count);
    case DType::f16: return sum<Float16, float>(sources, to, count);
    case DType::i32: return sum<std::uint32_t, std::uint32_t>(sources, to, count);
    case DType::f64: return sum<double, double>(sources, to, count);
  }
}

}  // namespace keel
