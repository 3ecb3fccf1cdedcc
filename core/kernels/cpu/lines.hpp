#pragma once

#ifdef __AVX512BF16__
#include <immintrin.h>
#endif

#include <algorithm>
#include <array>
#include <keel/half.hpp>
#include <utility>

#include "kernels/cpu/tiles.hpp"

/// Sixteen words of kernels/cpu/pairs.hpp at a time, made of bf16 or of fp32 that they round. Only
/// the elements that are counted are read, and the others become zero.
namespace keel::cpu {

constexpr Index line_words = 16;

#ifdef __AVX512BF16__

using Line = std::uint32_t __attribute__((vector_size(4 * line_words)));

KEEL_INLINE __mmask32 first_lanes(Index count) { return (std::uint64_t{1} << count) - 1; }

KEEL_INLINE void store_line(Line const& line, Index count, float* words) {
  _mm512_mask_storeu_epi32(words, first_lanes(count), __m512i(line));
}

KEEL_INLINE void store_line(Line const& line, Index count, BFloat16* elements) {
  _mm512_mask_storeu_epi16(elements, first_lanes(count), __m512i(line));
}

/// The instruction drops subnormals, as those that multiply bf16 do.
KEEL_INLINE Line rounded(float const* first, Index first_count, float const* second,
                         Index second_count) {
  return Line(_mm512_cvtne2ps_pbh(_mm512_maskz_loadu_ps(first_lanes(second_count), second),
                                  _mm512_maskz_loadu_ps(first_lanes(first_count), first)));
}

KEEL_INLINE Line join_neighbours(BFloat16 const* row, Index count) {
  return Line(_mm512_maskz_loadu_epi16(first_lanes(count), row));
}

KEEL_INLINE Line join_neighbours(float const* row, Index count) {
  return rounded(row, count, row + line_words, std::max<Index>(count - line_words, 0));
}

KEEL_INLINE Line join_rows(BFloat16 const* row, Index count, BFloat16 const* below,
                           Index count_below) {
  auto const widened = [](BFloat16 const* from, Index length) {
    return Line(
        _mm512_maskz_cvtepu16_epi32(0xffff, _mm256_maskz_loadu_epi16(first_lanes(length), from)));
  };
  return widened(row, count) | widened(below, count_below) << 16;
}

constexpr Line lane_numbers = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

KEEL_INLINE Line join_rows(float const* row, Index count, float const* below, Index count_below) {
  Line const order = lane_numbers | (lane_numbers + 16) << 16;
  return Line(
      _mm512_permutexvar_epi16(__m512i(order), __m512i(rounded(row, count, below, count_below))));
}

/// Interleaving the upper half of the lines with the lower, four times over, transposes them.
KEEL_INLINE void transpose(Line (&lines)[line_words]) {
  Line const front = lane_numbers / 2 + lane_numbers % 2 * 16;
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    Line mixed[line_words];
#pragma GCC unroll 16
    for (int i = 0; i < line_words; ++i) {
      mixed[i] = Line(_mm512_permutex2var_epi32(__m512i(lines[i / 2]), __m512i(front + i % 2 * 8),
                                                __m512i(lines[i / 2 + 8])));
    }
#pragma GCC unroll 16
    for (int i = 0; i < line_words; ++i) lines[i] = mixed[i];
  }
}

#else

#ifdef __ARM_FEATURE_BF16_VECTOR_ARITHMETIC
#define KEEL_LINE KEEL_INLINE
#else
// Only imitations of the instructions call these, and unrolled copies take long to compile.
#define KEEL_LINE inline __attribute__((noinline))
#endif

using Line = std::array<std::uint32_t, line_words>;

template <class T>
KEEL_INLINE void store_line(Line const& line, Index count, T* target) {
  std::memcpy(static_cast<void*>(target), line.data(), count * sizeof *target);
}

template <class T>
KEEL_INLINE std::uint32_t half_at(T const* row, Index index, Index count) {
  return index < count ? BFloat16(row[index]).bits : 0;
}

template <class T>
KEEL_LINE Line join_neighbours(T const* row, Index count) {
  Line line;
  for (Index j = 0; j < line_words; ++j)
    line[j] = half_at(row, 2 * j, count) | half_at(row, 2 * j + 1, count) << 16;
  return line;
}

template <class T>
KEEL_LINE Line join_rows(T const* row, Index count, T const* below, Index count_below) {
  Line line;
  for (Index j = 0; j < line_words; ++j)
    line[j] = half_at(row, j, count) | half_at(below, j, count_below) << 16;
  return line;
}

KEEL_LINE void transpose(Line (&lines)[line_words]) {
  for (Index i = 0; i < line_words; ++i) {
    for (Index j = 0; j < i; ++j) std::swap(lines[i][j], lines[j][i]);
  }
}

#undef KEEL_LINE

#endif

}  // namespace keel::cpu
