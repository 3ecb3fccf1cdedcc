#pragma once

#ifdef __AVX__
#include <immintrin.h>
#endif

#include <algorithm>
#include <keel/half.hpp>
#include <type_traits>

#include "kernels/cpu/tiles.hpp"

/// Eight elements of any float dtype, or a square of them, as fp32. A transposed square's rows lie
/// tile_columns apart.
namespace keel::cpu {

template <class Visit>
void with_elements(Stored const& stored, Visit const& visit) {
  if (stored.dtype == DType::bf16) return visit(static_cast<BFloat16*>(stored.data));
  if (stored.dtype == DType::f16) return visit(static_cast<Float16*>(stored.data));
  visit(static_cast<float*>(stored.data));
}

#ifdef __AVX__

inline __m256 load_eight(float const* from) { return _mm256_loadu_ps(from); }

template <class T>
__m256 load_eight(T const* from) {
#ifdef __AVX2__
  auto const bits = _mm_loadu_si128(reinterpret_cast<__m128i const*>(from));
  if constexpr (std::is_same_v<T, BFloat16>) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
  }
#ifdef __F16C__
  return _mm256_cvtph_ps(bits);
#endif
#endif
  return _mm256_setr_ps(from[0], from[1], from[2], from[3], from[4], from[5], from[6], from[7]);
}

template <class T>
void copy_eight(T const* from, float* to) {
  _mm256_storeu_ps(to, load_eight(from));
}

template <class T>
__attribute__((always_inline)) inline void transpose_eight(T const* from, Index stride, float* to) {
  __m256 pairs[8];
  __m256 quads[8];
  for (int i = 0; i < 8; i += 2) {
    auto const first = load_eight(from + i * stride);
    auto const second = load_eight(from + (i + 1) * stride);
    pairs[i] = _mm256_unpacklo_ps(first, second);
    pairs[i + 1] = _mm256_unpackhi_ps(first, second);
  }
  for (int i = 0; i < 8; i += 4) {
    for (int half = 0; half < 2; ++half) {
      quads[i + 2 * half] = _mm256_shuffle_ps(pairs[i + half], pairs[i + half + 2], 0x44);
      quads[i + 2 * half + 1] = _mm256_shuffle_ps(pairs[i + half], pairs[i + half + 2], 0xee);
    }
  }
  for (int i = 0; i < 4; ++i) {
    _mm256_storeu_ps(to + i * tile_columns, _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20));
    _mm256_storeu_ps(to + (i + 4) * tile_columns,
                     _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31));
  }
}

#else

template <class T>
void copy_eight(T const* from, float* to) {
  std::copy_n(from, 8, to);
}

template <class T>
__attribute__((always_inline)) inline void transpose_eight(T const* from, Index stride, float* to) {
  for (int j = 0; j < 8; ++j) {
    for (int p = 0; p < 8; ++p) to[p * tile_columns + j] = from[j * stride + p];
  }
}

#endif

}  // namespace keel::cpu
