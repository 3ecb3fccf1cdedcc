#if defined(__AVX512BF16__)
#include <immintrin.h>
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
#include <arm_neon.h>
#endif

#include <algorithm>
#include <cstring>

#include "kernels/cpu/amx.hpp"
#include "kernels/cpu/pairs.hpp"

namespace keel::cpu {
namespace {

#if defined(__AVX512F__)
constexpr int lanes = 16;
#elif defined(__AVX__)
constexpr int lanes = 8;
#else
constexpr int lanes = 4;
#endif
constexpr int tile_vectors = tile_columns / lanes;
/// AVX-512 has the registers for two tiles side by side, which share their loads of a.
constexpr int most_abreast = lanes == 16 ? 2 : 1;
constexpr Index cache_line = 16;  // floats

using Vector = float __attribute__((vector_size(lanes * 4)));

Vector load_vector(float const* data) {
  Vector vector;
  std::memcpy(&vector, data, sizeof vector);
  return vector;
}

/// Adds to each lane of `sum` the dot product of its pair in `b` and the pair at `a`.
__attribute__((always_inline)) inline Vector add_pairs(Vector sum, float const* a, Vector b) {
  using Words = std::uint32_t __attribute__((vector_size(lanes * 4)));
  std::uint32_t word = 0;
  std::memcpy(&word, a, sizeof word);
  Words const left = Words{} + word;
#if defined(__AVX512BF16__)
  return _mm512_dpbf16_ps(sum, __builtin_bit_cast(__m512bh, left), __builtin_bit_cast(__m512bh, b));
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
  return vbfdotq_f32(sum, vreinterpretq_bf16_u32(left), vreinterpretq_bf16_f32(b));
#else
  // Slow, but it lets any processor test all that is around the instruction.
  auto const right = __builtin_bit_cast(Words, b);
  auto const floats = [](Words bits) { return __builtin_bit_cast(Vector, bits); };
  sum += floats(left & 0xffff0000) * floats(right & 0xffff0000);
  return sum + floats(left << 16) * floats(right << 16);
#endif
}

/// The loops over rows and vectors must unroll, or the sums would live in memory.
template <int rows, bool paired, int abreast = 1>
__attribute__((always_inline)) inline void multiply_tile(Index k, Left const& left,
                                                         Right const& right, Result const& c) {
  constexpr int vectors = abreast * tile_vectors;
  Vector sums[rows][vectors] = {};
  float const* a = left.data;
  float const* b = right.data;
#pragma GCC unroll 4
  for (Index p = 0; p < k; ++p, a += left.depth_stride, b += right.depth_stride) {
#pragma GCC unroll 6
    for (int i = 0; i < rows; ++i) {
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) {
        auto const part =
            load_vector(b + v / tile_vectors * right.tile_stride + v % tile_vectors * lanes);
        if constexpr (paired) {
          sums[i][v] = add_pairs(sums[i][v], a + i * left.row_stride, part);
        } else {
          sums[i][v] += a[i * left.row_stride] * part;
        }
      }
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
template <int rows, bool paired>
__attribute__((noinline)) void multiply_edge(Index n, Index k, Left a, Right b, Result c) {
  float tile[rows][tile_columns] = {};
  for (int i = 0; i < rows && c.start != nullptr; ++i)
    std::copy_n(c.start + i * c.start_stride, n, tile[i]);
  multiply_tile<rows, paired>(k, a, b, {tile[0], tile_columns, tile[0], tile_columns, c.alpha});
  for (int i = 0; i < rows; ++i) std::copy_n(tile[i], n, c.data + i * c.stride);
}

/// Each tile's rows of a stay in the first-level cache while b streams past them.
template <int rows, bool paired>
__attribute__((noinline)) void multiply_rows(Index tiles, Index n, Index k, Left a,
                                             Right const& right, Result result) {
  Index const whole = n / tile_columns;
  Index const lines_ahead = a.cold && whole > 0 ? (k / cache_line + whole - 1) / whole : 0;
  for (; tiles > 0; --tiles, a.data += a.tile_stride, result = result.from_row(rows)) {
    auto b = right;
    auto c = result;
    float const* ahead = a.data + a.tile_stride;
    auto const take = [&]<int abreast>() __attribute__((always_inline)) {
      for (int i = 0; i < rows; ++i) {
        for (int tile = 1; tile <= abreast; ++tile)
          __builtin_prefetch(c.data + i * c.stride + tile * tile_columns - 1, 1);
      }
      for (Index line = 0; line < abreast * lines_ahead && ahead < a.data + a.tile_stride + k;
           ++line, ahead += cache_line) {
        for (int i = 0; i < rows; ++i) __builtin_prefetch(ahead + i * a.row_stride, 0, 2);
      }
      multiply_tile<rows, paired, abreast>(k, a, b, c);
      b.data += abreast * b.tile_stride;
      c = c.from_column(abreast * tile_columns);
    };
    for (Index j = 0; j < whole / most_abreast; ++j) take.template operator()<most_abreast>();
    if (whole % most_abreast != 0) take.template operator()<1>();
    if (n % tile_columns != 0) multiply_edge<rows, paired>(n % tile_columns, k, a, b, c);
  }
}

template <bool paired>
void multiply_all(Index m, Index n, Index k, Left const& a, Right const& b, Result const& c) {
  static constexpr decltype(&multiply_rows<1, paired>) last_rows[] = {
      multiply_rows<1, paired>, multiply_rows<2, paired>, multiply_rows<3, paired>,
      multiply_rows<4, paired>, multiply_rows<5, paired>};
  Index const tiles = m / tile_rows;
  multiply_rows<tile_rows, paired>(tiles, n, k, a, b, c);
  if (m % tile_rows == 0) return;
  auto rest = a;
  rest.data += tiles * a.tile_stride;
  last_rows[m % tile_rows - 1](1, n, k, rest, b, c.from_row(tiles * tile_rows));
}

}  // namespace

void multiply(Index m, Index n, Index k, Left const& a, Right const& b, Result const& c) {
  if (a.instructions == Instructions::amx) return multiply_on_amx(m, n, words_for(k), a, b, c);
  if (a.instructions == Instructions::pairs) return multiply_all<true>(m, n, words_for(k), a, b, c);
  multiply_all<false>(m, n, k, a, b, c);
}

}  // namespace keel::cpu
