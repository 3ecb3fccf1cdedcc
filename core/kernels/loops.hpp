#pragma once

#include <algorithm>
#include <keel/kernel.hpp>

#include "ops/scratch.hpp"

namespace keel::kernels {

/// Whether an op's backward pass may divide a factor back out of its output; see ops/norm.cpp.
template <class T>
constexpr bool has_fp32_range = !std::is_same_v<T, Float16>;

inline Index last_dim(TensorRef const& tensor) {
  return tensor.type.shape.empty() ? 1 : tensor.type.shape.back();
}

/// How many runs of the last dimension there are.
inline Index line_count(TensorRef const& tensor) {
  return tensor.type.shape.empty() ? 1 : extent(tensor, 0, tensor.type.shape.size() - 1);
}

inline float number(Launch const& launch, char const* option) {
  return static_cast<float>(launch.attrs[option].number());
}

/// Refuses a plan that gave a kernel less than its op asked for.
template <class T>
T* scratch_of(Launch const& launch, Index bytes) {
  if (static_cast<Index>(launch.scratch.size()) < bytes) {
    throw std::logic_error("a kernel was given too little scratch");
  }
  return reinterpret_cast<T*>(launch.scratch.data());
}

/// Long rows are cut into tiles, so that a few of them still keep every worker busy.
struct Tiles {
  static constexpr Index size = Row::workers == 1 ? 2048 : 128;

  explicit Tiles(Index row_width) : width(row_width), per_row(ceil_div(width, size)) {}
  KEEL_INLINE Index row(Index tile) const { return tile / per_row; }
  KEEL_INLINE Index first(Index tile) const { return tile % per_row * size; }
  KEEL_INLINE Index length(Index tile) const {
    return width - first(tile) < size ? width - first(tile) : size;
  }

  Index width;
  Index per_row;
};

/// out[j] = Σ term(r, j) over the rows, or += if `out` says so, in an order that the shape fixes.
template <class Term>
void sum_rows(Launch const& launch, char const* label, Index rows, TensorRef const& out,
              Term const& term) {
  Index const width = count(out);
  Index const groups = scratch::row_groups(rows, width);
  auto* const parts = scratch_of<float>(launch, scratch::row_sum_bytes(rows, width));
  Tiles const tiles(width);
  Index const tile_width = width < Tiles::size ? width : Tiles::size;
  for_each_row(
      launch, label, groups * tiles.per_row, rows / groups * tile_width,
      KOKKOS_LAMBDA(Row const& row) {
        Index const group = tiles.row(row.index);
        Index const first = tiles.first(row.index);
        Index const length = tiles.length(row.index);
        float* const part = parts + group * width + first;
        row.each(length, [&](Index j) { part[j] = 0; });
        for (Index r = rows * group / groups, end = rows * (group + 1) / groups; r < end; ++r) {
          row.each(length, [&](Index j) { part[j] += term(r, first + j); });
        }
      });
  auto* const totals = data<float>(out);
  bool const accumulate = out.accumulate;
  for_each_row(
      launch, label, tiles.per_row, groups * tile_width / 4, KOKKOS_LAMBDA(Row const& row) {
        Index const length = tiles.length(row.index);
        float* const part = parts + tiles.first(row.index);
        float* const total = totals + tiles.first(row.index);
        for (Index group = 1; group < groups; ++group) {
          row.each(length, [&](Index j) { part[j] += part[group * width + j]; });
        }
        row.each(length, [&](Index j) { total[j] = accumulate ? total[j] + part[j] : part[j]; });
      });
}

/// Writes value(j) to a row of an output, or adds it.
template <class T, class Element>
KEEL_INLINE void write_row(Row const& row, T* out, Index width, bool accumulate,
                           Element const& value) {
  if (accumulate) {
    row.each(width, [&](Index j) { out[j] = out[j] + value(j); });
  } else {
    row.each(width, [&](Index j) { out[j] = value(j); });
  }
}

/// Maps a row-major index into `shape` to an offset, given a stride for each dimension.
class Strided {
 public:
  Strided(Shape const& shape, Shape const& strides) {
    for (std::size_t dim = 0; dim < shape.size(); ++dim) {
      if (shape[dim] <= 1) continue;
      if (rank_ > 0 && stride_[rank_ - 1] == strides[dim] * shape[dim]) {
        size_[rank_ - 1] *= shape[dim];
      } else if (rank_ < most_dims) {
        size_[rank_++] = shape[dim];
      } else {
        throw InputError("a tensor of shape " + to_string(shape) + " has too many dimensions");
      }
      stride_[rank_ - 1] = strides[dim];
    }
  }

  KEEL_INLINE Index operator()(Index index) const {
    Index offset = 0;
    for (int dim = rank_ - 1; dim > 0; --dim) {
      offset += index % size_[dim] * stride_[dim];
      index /= size_[dim];
    }
    return offset + index * stride_[0];
  }

 private:
  static constexpr int most_dims = 8;
  int rank_ = 0;
  Index size_[most_dims] = {};
  Index stride_[most_dims] = {};
};

/// The strides of a dense tensor stretched to `rank` dimensions: 0 where it has one element.
inline Shape stretched_strides(Shape const& shape, std::size_t rank) {
  Shape strides(rank, 0);
  Index stride = 1;
  for (std::size_t back = 1; back <= shape.size(); ++back) {
    Index const size = shape[shape.size() - back];
    if (size != 1) strides[rank - back] = stride;
    stride *= size;
  }
  return strides;
}

/// Where each run of the last dimension of `shape` begins, given such strides.
inline Strided line_starts(Shape shape, Shape const& strides) {
  if (!shape.empty()) shape.pop_back();
  return {shape, strides};
}

}  // namespace keel::kernels
