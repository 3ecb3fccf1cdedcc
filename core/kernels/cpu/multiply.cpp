#include <algorithm>
#include <cstring>

#include "kernels/cpu/tiles.hpp"

namespace keel::cpu {
namespace {

#if defined(__AVX512F__)
constexpr int lanes = 16;
#elif defined(__AVX__)
constexpr int lanes = 8;
#else
constexpr int lanes = 4;
#endif
constexpr int vectors = tile_columns / lanes;
constexpr Index cache_line = 16;  // floats

using Vector = float __attribute__((vector_size(lanes * 4)));

Vector load_vector(float const* data) {
  Vector vector;
  std::memcpy(&vector, data, sizeof vector);
  return vector;
}

/// One register tile. Its loops over rows and vectors must unroll, or the sums would live in
/// memory.
template <int rows>
__attribute__((always_inline)) inline void multiply_tile(Index k, Left const& left, float const* b,
                                                         Index b_stride, Result const& c) {
  Vector sums[rows][vectors] = {};
  float const* a = left.data;
#pragma GCC unroll 4
  for (Index p = 0; p < k; ++p, a += left.depth_stride, b += b_stride) {
#pragma GCC unroll 6
    for (int i = 0; i < rows; ++i) {
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v)
        sums[i][v] += a[i * left.row_stride] * load_vector(b + v * lanes);
    }
  }
  auto const each_vector = [&](auto const& visit) __attribute__((always_inline)) {
#pragma GCC unroll 6
    for (int i = 0; i < rows; ++i) {
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) visit(sums[i][v], i, v * lanes);
    }
  };
  if (c.alpha != 1) each_vector([&](Vector& sum, Index /*i*/, Index /*j*/) { sum *= c.alpha; });
  if (c.start != nullptr) {
    each_vector([&](Vector& sum, Index i, Index j) {
      sum += load_vector(c.start + i * c.start_stride + j);
    });
  }
  each_vector([&](Vector& sum, Index i, Index j) {
    std::memcpy(c.data + i * c.stride + j, &sum, sizeof sum);
  });
}

/// The last columns go through a whole tile of their own.
template <int rows>
__attribute__((noinline)) void multiply_edge(Index n, Index k, Left a, float const* b,
                                             Index b_stride, Result c) {
  float tile[rows][tile_columns] = {};
  for (int i = 0; i < rows && c.start != nullptr; ++i)
    std::copy_n(c.start + i * c.start_stride, n, tile[i]);
  multiply_tile<rows>(k, a, b, b_stride, {tile[0], tile_columns, tile[0], tile_columns, c.alpha});
  for (int i = 0; i < rows; ++i) std::copy_n(tile[i], n, c.data + i * c.stride);
}

/// Each tile's rows of a stay in the first-level cache while b streams past them.
template <int rows>
__attribute__((noinline)) void multiply_rows(Index tiles, Index n, Index k, Left a,
                                             Right const& right, Result result) {
  Index const whole = n / tile_columns;
  Index const lines_ahead = a.cold && whole > 0 ? (k / cache_line + whole - 1) / whole : 0;
  for (; tiles > 0; --tiles, a.data += a.tile_stride, result = result.from_row(rows)) {
    float const* b = right.data;
    float const* ahead = a.data + a.tile_stride;
    auto c = result;
    for (Index j = 0; j < whole; ++j) {
      for (int i = 0; i < rows; ++i)
        __builtin_prefetch(c.data + i * c.stride + tile_columns - 1, 1);
      for (Index line = 0; line < lines_ahead && ahead < a.data + a.tile_stride + k;
           ++line, ahead += cache_line) {
        for (int i = 0; i < rows; ++i) __builtin_prefetch(ahead + i * a.row_stride, 0, 2);
      }
      multiply_tile<rows>(k, a, b, right.depth_stride, c);
      b += right.tile_stride;
      c.data += tile_columns;
      if (c.start != nullptr) c.start += tile_columns;
    }
    if (n % tile_columns != 0)
      multiply_edge<rows>(n % tile_columns, k, a, b, right.depth_stride, c);
  }
}

}  // namespace

void multiply(Index m, Index n, Index k, Left const& a, Right const& b, Result const& c) {
  static constexpr decltype(&multiply_rows<1>) last_rows[] = {
      multiply_rows<1>, multiply_rows<2>, multiply_rows<3>, multiply_rows<4>, multiply_rows<5>};
  Index const tiles = m / tile_rows;
  multiply_rows<tile_rows>(tiles, n, k, a, b, c);
  if (m % tile_rows == 0) return;
  auto rest = a;
  rest.data += tiles * a.tile_stride;
  last_rows[m % tile_rows - 1](1, n, k, rest, b, c.from_row(tiles * tile_rows));
}

}  // namespace keel::cpu
