#ifdef __AVX__
#include <immintrin.h>
#endif

#include <algorithm>
#include <keel/half.hpp>
#include <type_traits>

#include "kernels/cpu/eights.hpp"

namespace keel::cpu {
namespace {

constexpr Index rows_ahead = 8;

/// Rows of a block lie far apart, so the processor does not see the next ones coming.
template <class T>
void prefetch(T const* row, Index length) {
  for (Index j = 0; j < length; j += 64 / sizeof(T)) __builtin_prefetch(row + j, 0, 2);
}

template <class From, class To>
void convert_row(From const* from, To* to, Index length, float factor) {
  // Written in the loop itself, the rounded temporary would stop GCC from vectorising.
  auto const element = [=](Index j) { to[j] = from[j] * factor; };
  Index first = 0;
#ifdef __F16C__
  if constexpr (std::is_same_v<To, Float16>) {
    for (; first + 8 <= length; first += 8) {
      auto const rounded =
          _mm256_cvtps_ph(_mm256_loadu_ps(from + first) * factor, _MM_FROUND_TO_NEAREST_INT);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to + first), rounded);
    }
  }
#endif
#pragma omp simd
  for (Index j = first; j < length; ++j) element(j);
}

template <class From, class To>
void convert(From const* from, Index from_stride, To* to, Index to_stride, Index rows,
             Index columns, float factor) {
  for (Index i = 0; i < rows; ++i) {
    if (from_stride > to_stride) {
      prefetch(from + (i + rows_ahead) * from_stride, columns);
    } else if (i + rows_ahead < rows) {
      prefetch(to + (i + rows_ahead) * to_stride, columns);
    }
    convert_row(from + i * from_stride, to + i * to_stride, columns, factor);
  }
}

/// Takes several rows at a time, so that each tile is written in long runs.
template <class T>
void pack_rows(T const* from, Index stride, Index k, Index n, float* packed) {
  Index const whole = n / tile_columns * tile_columns;
  for (Index first = 0; first < k; first += rows_ahead) {
    for (Index j = 0; j < whole; j += tile_columns) {
      for (Index p = first; p < std::min(first + rows_ahead, k); ++p) {
        prefetch(from + (p + rows_ahead) * stride + j, tile_columns);
        for (Index part = 0; part < tile_columns; part += 8) {
          copy_eight(from + p * stride + j + part, packed + j * k + p * tile_columns + part);
        }
      }
    }
  }
  for (Index p = 0; p < k && whole < n; ++p) {
    float* const to = packed + whole * k + p * tile_columns;
    std::fill(std::copy(from + p * stride + whole, from + p * stride + n, to), to + tile_columns,
              0.0F);
  }
}

template <class T>
void pack_columns(T const* from, Index stride, Index k, Index n, float* packed) {
  for (Index j = 0; j < (n + tile_columns - 1) / tile_columns * tile_columns; j += 8) {
    float* to = packed + j / tile_columns * tile_columns * k + j % tile_columns;
    Index p = 0;
    for (; j + 8 <= n && p + 8 <= k; p += 8) {
      for (Index i = p % 16 / 2; i < p % 16 / 2 + 4; ++i) {
        __builtin_prefetch(from + (j + rows_ahead + i) * stride + p, 0, 2);
      }
      transpose_eight(from + j * stride + p, stride, to + p * tile_columns);
    }
    for (; p < k; ++p) {
      for (Index i = 0; i < 8; ++i)
        to[p * tile_columns + i] = j + i < n ? float{from[(j + i) * stride + p]} : 0.0F;
    }
  }
}

/// Each copy of eight spills two floats into the place of the next, hence the gap between tiles.
template <class T>
Left pack_left_columns(T const* from, Index stride, Index m, Index k, float* packed) {
  Index const tile_stride = k * tile_rows + 2;
  for (Index p = 0; p < k; ++p, from += stride) {
    prefetch(from + 2 * rows_ahead * stride, m);
    float* to = packed + p * tile_rows;
    Index i = 0;
    for (; i + 8 <= m; i += tile_rows, to += tile_stride) copy_eight(from + i, to);
    for (; i < m; i += tile_rows, to += tile_stride) {
      for (Index row = 0; row < tile_rows; ++row)
        to[row] = i + row < m ? float{from[i + row]} : 0.0F;
    }
  }
  return {packed, tile_stride, 1, tile_rows};
}

}  // namespace

Left pack_left(Stored const& source, bool transposed, Index m, Index k, float* packed) {
  auto left = Left::rows(packed, k);
  with_elements(source, [&](auto const* from) {
    if (transposed) {
      left = pack_left_columns(from, source.stride, m, k, packed);
      return;
    }
    for (Index i = 0; i < m; ++i, from += source.stride) {
      prefetch(from + rows_ahead * source.stride, k);
      Index p = 0;
      for (; p + 8 <= k; p += 8) copy_eight(from + p, packed + i * k + p);
      std::copy(from + p, from + k, packed + i * k + p);
    }
  });
  return left;
}

Right pack_right(Stored const& source, bool transposed, Index k, Index n, float* packed) {
  with_elements(source, [&](auto const* from) {
    if (transposed) return pack_columns(from, source.stride, k, n, packed);
    pack_rows(from, source.stride, k, n, packed);
  });
  return Right::packed(packed, k);
}

void load(Stored const& source, Index rows, Index columns, float* target, Index stride,
          float factor) {
  with_elements(source, [&](auto const* from) {
    convert(from, source.stride, target, stride, rows, columns, factor);
  });
}

void store(float const* source, Index stride, Index rows, Index columns, Stored const& target,
           float factor) {
  with_elements(
      target, [&](auto* to) { convert(source, stride, to, target.stride, rows, columns, factor); });
}

}  // namespace keel::cpu
