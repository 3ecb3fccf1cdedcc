#include "kernels/cpu/pairs.hpp"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.hpp"
#include "kernels/cpu/lines.hpp"

namespace keel::cpu {
namespace {

constexpr Index rows_ahead = 8;
constexpr Index line_elements = 2 * line_words;

/// Calls visit(first, count) for runs of `most`. A whole run's count is a constant to the compiler.
template <Index most, class Visit>
KEEL_INLINE void each_run(Index length, Visit const& visit) {
  Index first = 0;
  for (; first + most <= length; first += most) visit(first, most);
  if (first < length) visit(first, length - first);
}

/// Joins a row with the one below it, unless it is the last.
template <class T>
KEEL_INLINE void pair_rows(T const* row, Index stride, bool is_last, Index length, float* words) {
  each_run<line_words>(
      length, [&](Index j, Index count) __attribute__((always_inline)) {
        store_line(join_rows(row + j, count, row + stride + j, is_last ? 0 : count), count,
                   words + j);
      });
}

/// Rows of a block lie far apart, so the processor does not see the next ones coming.
void prefetch_pair(BFloat16 const* row, Index stride, Index length) {
  for (Index j = 0; j < length; j += line_elements) {
    __builtin_prefetch(row + rows_ahead * stride + j, 0, 2);
    __builtin_prefetch(row + (rows_ahead + 1) * stride + j, 0, 2);
  }
}

/// Stores the transpose of line_at(0) to line_at(15) as [rows, columns].
template <class LineAt>
KEEL_INLINE void store_turned(LineAt const& line_at, Index rows, Index columns, float* words,
                              Index stride) {
  Line lines[line_words];
#pragma GCC unroll 16
  for (Index i = 0; i < line_words; ++i) lines[i] = line_at(i);
  transpose(lines);
#pragma GCC unroll 16
  for (Index i = 0; i < line_words; ++i) {
    if (i < rows) store_line(lines[i], columns, words + i * stride);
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
      pair_rows(from + p * stride + first, stride, p + 1 == k, length, line);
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
      pair_rows(from + j, stride, p + 1 == k, tile_columns, packed + j * words_for(k));
    if (whole == n) continue;
    float* const last = packed + whole * words_for(k);
    std::fill_n(last, tile_columns, 0.0F);
    pair_rows(from + whole, stride, p + 1 == k, n - whole, last);
  }
}

void pack_right_along(BFloat16 const* from, Index stride, Index k, Index n, float* packed) {
  for (Index j = 0; j < round_up(n, tile_columns); j += line_words) {
    float* const to = packed + j / tile_columns * tile_columns * words_for(k) + j % tile_columns;
    each_run<line_elements>(
        k, [&](Index p, Index depth) __attribute__((always_inline)) {
          auto const line_at = [&](Index i) __attribute__((always_inline)) {
            __builtin_prefetch(from + (j + line_words + i) * stride + p, 0, 2);
            return j + i < n ? join_neighbours(from + (j + i) * stride + p, depth) : Line{};
          };
          store_turned(line_at, words_for(depth), line_words, to + p / 2 * tile_columns,
                       tile_columns);
        });
  }
}

}  // namespace

void pair_along(Stored const& source, Index rows, Index columns, float* words, Index stride) {
  with_source(source, [&](auto const* from) {
    for (Index i = 0; i < rows; ++i, from += source.stride) {
      each_run<line_elements>(
          columns, [&](Index j, Index count) __attribute__((always_inline)) {
            store_line(join_neighbours(from + j, count), words_for(count),
                       words + i * stride + j / 2);
          });
    }
  });
}

void pair_down(Stored const& source, Index rows, Index columns, float* words, Index stride) {
  with_source(source, [&](auto const* from) {
    for (Index i = 0; i < rows; i += 2) {
      pair_rows(from + i * source.stride, source.stride, i + 1 == rows, columns,
                words + i / 2 * stride);
    }
  });
}

void pair_down_turned(Stored const& source, Index rows, Index columns, float* words, Index stride) {
  Index const down = source.stride;
  with_source(source, [&](auto const* from) {
    each_run<line_elements>(
        rows, [&](Index first, Index height) __attribute__((always_inline)) {
          each_run<line_words>(
              columns, [&](Index j, Index count) __attribute__((always_inline)) {
                auto const line_at = [&](Index i) __attribute__((always_inline)) {
                  if (2 * i >= height) return Line{};
                  auto const* const row = from + (first + 2 * i) * down + j;
                  if (sizeof *row == 2)
                    __builtin_prefetch(row + (line_elements + j / line_words % 2) * down, 0, 2);
                  return join_rows(row, count, row + down, 2 * i + 1 < height ? count : 0);
                };
                store_turned(line_at, count, words_for(height), words + j * stride + first / 2,
                             stride);
              });
        });
  });
}

Left pack_left_pairs(Instructions instructions, Stored const& source, bool transposed, Index m,
                     Index k, float* packed) {
  auto left = Left::rows(packed, words_for(k));
  if (transposed && instructions == Instructions::amx) {
    pair_down_turned(source, k, m, packed, words_for(k));
  } else if (transposed) {
    left = pack_left_down(static_cast<BFloat16 const*>(source.data), source.stride, m, k, packed);
  } else if (lies_in_words(source, k)) {
    left = Left::rows(static_cast<float const*>(source.data), source.stride / 2);
    left.cold = true;
  } else {
    pair_along(source, m, k, packed, words_for(k));
  }
  return left.made_for(instructions);
}

Right pack_right_pairs(Stored const& source, bool transposed, Index k, Index n, float* packed) {
  (transposed ? pack_right_along : pack_right_down)(static_cast<BFloat16 const*>(source.data),
                                                    source.stride, k, n, packed);
  return Right::packed(packed, words_for(k));
}

}  // namespace keel::cpu
