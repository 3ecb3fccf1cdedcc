#pragma once

#include <cstdint>
#include <keel/tensor.hpp>

/// One thread's work on blocks that fit its caches, for GEMM and attention.
namespace keel::cpu {

using Index = std::int64_t;

/// A product is made in register tiles of this size.
constexpr Index tile_rows = 6;
#ifdef __AVX512F__
constexpr Index tile_columns = 32;
#else
constexpr Index tile_columns = 16;
#endif

/// What multiplies: vectors of fp32, or of the words of kernels/cpu/pairs.hpp, or matrix registers
/// of those words.
enum class Instructions { floats, pairs, amx };

/// Row-major elements of any float dtype.
struct Stored {
  void* data;
  DType dtype;
  Index stride;

  Stored at(Index row, Index column) const {
    return {static_cast<char*>(data) + (row * stride + column) * size_of(dtype), dtype, stride};
  }
};

/// a[i, p] is at data[i / tile_rows × tile_stride + i % tile_rows × row_stride + p × depth_stride].
struct Left {
  float const* data;
  Index tile_stride, row_stride, depth_stride;
  bool cold = false;  // its rows are not in cache, so ask for them ahead
  Instructions instructions = Instructions::floats;  // if they take words, p counts those

  Left made_for(Instructions taking) const {
    return {data, tile_stride, row_stride, depth_stride, cold, taking};
  }

  static Left rows(float const* data, Index stride) {
    return {data, tile_rows * stride, stride, 1};
  }
  static Left columns(float const* data, Index stride) { return {data, tile_rows, 1, stride}; }
};

/// b[p, j] is at data[j / tile_columns × tile_stride + j % tile_columns + p × depth_stride].
/// The last tile is read whole.
struct Right {
  float const* data;
  Index tile_stride, depth_stride;

  static Right packed(float const* data, Index k) { return {data, k * tile_columns, tile_columns}; }
  static Right rows(float const* data, Index stride) { return {data, tile_columns, stride}; }
};

struct Result {
  float* data;
  Index stride;
  /// Rows that the product is added to, or null. They may be `data` itself, or one row of stride 0.
  float const* start = nullptr;
  Index start_stride = 0;
  float alpha = 1;
  bool cold = false;  // as a Left

  Result from_row(Index row) const {
    return {data + row * stride, stride, start == nullptr ? start : start + row * start_stride,
            start_stride,        alpha,  cold};
  }

  Result from_column(Index column) const {
    return {data + column, stride, start == nullptr ? start : start + column,
            start_stride,  alpha,  cold};
  }

  static Result added_to(float* data, Index stride) { return {data, stride, data, stride}; }
};

/// c[m, n] = start + alpha · a[m, k] · b[k, n]. The order of an element's sum depends on k alone.
void multiply(Index m, Index n, Index k, Left const& a, Right const& b, Result const& c);

/// Packs a[m, k], which is stored as [k, m] if `transposed`.
Left pack_left(Stored const& source, bool transposed, Index m, Index k, float* packed);
/// Packs b[k, n], which is stored as [n, k] if `transposed`.
Right pack_right(Stored const& source, bool transposed, Index k, Index n, float* packed);

/// Copy [rows, columns] to fp32 and back, times `factor`.
void load(Stored const& source, Index rows, Index columns, float* target, Index stride,
          float factor = 1);
void store(float const* source, Index stride, Index rows, Index columns, Stored const& target,
           float factor = 1);

}  // namespace keel::cpu
