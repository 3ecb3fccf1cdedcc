#include "kernels/cpu/pairs.hpp"

#include <algorithm>
#include <cstring>
#include <keel/half.hpp>

namespace keel::cpu {
namespace {

constexpr Index rows_ahead = 8;

KEEL_INLINE std::uint32_t half_of(BFloat16 const& element) { return element.bits; }
KEEL_INLINE std::uint32_t half_of(float element) { return BFloat16::rounded(element); }

template <class T>
KEEL_INLINE void join_neighbours(T const* row, Index length, float* words) {
#pragma omp simd
  for (Index j = 0; j < length / 2; ++j)
    words[j] = float_from_bits(half_of(row[2 * j]) | half_of(row[2 * j + 1]) << 16);
  if (length % 2 == 1) words[length / 2] = float_from_bits(half_of(row[length - 1]));
}

/// Joins a row with the one below it, unless it is the last.
template <class T>
KEEL_INLINE void join_rows(T const* row, Index stride, bool is_last, Index length, float* words) {
  T const* const below = is_last ? row : row + stride;
  std::uint32_t const kept = is_last ? 0xffff : 0xffffffff;
#pragma omp simd
  for (Index j = 0; j < length; ++j)
    words[j] = float_from_bits((half_of(row[j]) | half_of(below[j]) << 16) & kept);
}

/// Rows of a block lie far apart, so the processor does not see the next ones coming.
void prefetch_pair(BFloat16 const* row, Index stride, Index length) {
  for (Index j = 0; j < length; j += 32) {
    __builtin_prefetch(row + rows_ahead * stride + j, 0, 2);
    __builtin_prefetch(row + (rows_ahead + 1) * stride + j, 0, 2);
  }
}

template <class Visit>
void with_source(Stored const& source, Visit const& visit) {
  if (source.dtype == DType::f32) return visit(static_cast<float const*>(source.data));
  visit(static_cast<BFloat16 const*>(source.data));
}

/// Whether rows of `length` elements, as they are stored, can be read as whole words.
bool lies_in_words(Stored const& source, Index length) {
  return reinterpret_cast<std::uintptr_t>(source.data) % 4 == 0 && source.stride % 2 == 0 &&
         length % 2 == 0;
}

Left pack_left_down(BFloat16 const* from, Index stride, Index m, Index k, float* packed) {
  constexpr Index stretch = 16 * tile_rows;
  Index const tile_stride = words_for(k) * tile_rows;
  float line[stretch] = {};
  for (Index first = 0; first < m; first += stretch) {
    Index const length = std::min(stretch, m - first);
    for (Index p = 0; p < k; p += 2) {
      prefetch_pair(from + p * stride + first, stride, length);
      join_rows(from + p * stride + first, stride, p + 1 == k, length, line);
      float* to = packed + first / tile_rows * tile_stride + p / 2 * tile_rows;
      for (Index i = 0; i < length; i += tile_rows, to += tile_stride)
        std::memcpy(to, line + i, tile_rows * sizeof *to);
    }
  }
  return {packed, tile_stride, 1, tile_rows};
}

void pack_right_down(BFloat16 const* from, Index stride, Index k, Index n, float* packed) {
  Index const whole = n / tile_columns * tile_columns;
  for (Index p = 0; p < k; p += 2, from += 2 * stride, packed += tile_columns) {
    prefetch_pair(from, stride, n);
    for (Index j = 0; j < whole; j += tile_columns)
      join_rows(from + j, stride, p + 1 == k, tile_columns, packed + j * words_for(k));
    if (whole == n) continue;
    float* const last = packed + whole * words_for(k);
    std::fill_n(last, tile_columns, 0.0F);
    join_rows(from + whole, stride, p + 1 == k, n - whole, last);
  }
}

/// For rows that do not lie in words: a tile's part of them at a time, through a copy that does.
void pack_right_along(Stored const& source, Index k, Index n, float* packed) {
  constexpr Index stretch = 64;
  float words[tile_columns * stretch];
  for (Index j = 0; j < n; j += tile_columns) {
    Index const columns = std::min(tile_columns, n - j);
    for (Index p = 0; p < k; p += 2 * stretch) {
      Index const depth = std::min(2 * stretch, k - p);
      pair_along(source.at(j, p), columns, depth, words, stretch);
      pack_right({words, DType::f32, stretch}, true, words_for(depth), columns,
                 packed + j * words_for(k) + p / 2 * tile_columns);
    }
  }
}

}  // namespace

void pair_along(Stored const& source, Index rows, Index columns, float* words, Index stride) {
  with_source(source, [&](auto const* from) {
    for (Index i = 0; i < rows; ++i)
      join_neighbours(from + i * source.stride, columns, words + i * stride);
  });
}

void pair_down(Stored const& source, Index rows, Index columns, float* words, Index stride) {
  with_source(source, [&](auto const* from) {
    for (Index i = 0; i < rows; i += 2) {
      join_rows(from + i * source.stride, source.stride, i + 1 == rows, columns,
                words + i / 2 * stride);
    }
  });
}

Left pack_left_pairs(Stored const& source, bool transposed, Index m, Index k, float* packed) {
  if (transposed) {
    auto const* const from = static_cast<BFloat16 const*>(source.data);
    return pack_left_down(from, source.stride, m, k, packed).in_pairs();
  }
  if (lies_in_words(source, k)) {
    auto rows = Left::rows(static_cast<float const*>(source.data), source.stride / 2);
    rows.cold = true;
    return rows.in_pairs();
  }
  pair_along(source, m, k, packed, words_for(k));
  return Left::rows(packed, words_for(k)).in_pairs();
}

Right pack_right_pairs(Stored const& source, bool transposed, Index k, Index n, float* packed) {
  if (!transposed) {
    pack_right_down(static_cast<BFloat16 const*>(source.data), source.stride, k, n, packed);
  } else if (lies_in_words(source, k)) {
    pack_right({source.data, DType::f32, source.stride / 2}, true, k / 2, n, packed);
  } else {
    pack_right_along(source, k, n, packed);
  }
  return Right::packed(packed, words_for(k));
}

}  // namespace keel::cpu
