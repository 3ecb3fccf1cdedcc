#pragma once

#include <algorithm>
#include <keel/elements.hpp>

#include "kernels/row_groups.hpp"
#include "kernels/tiles.hpp"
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

/// Elements from one such run to the next, for an op with OpDef::padded_rows.
inline Index line_stride(TensorRef const& tensor) {
  return tensor.row_stride > 0 ? tensor.row_stride : last_dim(tensor);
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

/// out[j] = Σ term(r, j, elements...) over the rows, or += if `out` says so, in an order that the
/// shape fixes. The operands are dense [rows, width], as in <keel/elements.hpp>. For `run_sums`.
template <class Term, class... T>
RowSum<RowGroups<Term, T...>> row_sum(Launch const& launch, Index rows, TensorRef const& out,
                                      Term const& term, T const*... operands) {
  Index const width = count(out);
  Index const groups = scratch::row_groups(rows, width);
  auto* const parts = scratch_of<float>(launch, scratch::row_sum_bytes(rows, width));
  return {{term, detail::OperandList<T const*...>(operands...), rows, width, groups, parts},
          {parts, width, groups, data<float>(out), out.accumulate}};
}

/// Runs one such sum.
template <class Term, class... T>
void sum_rows(Launch const& launch, char const* label, Index rows, TensorRef const& out,
              Term const& term, T const*... operands) {
  run_sums(launch, label, row_sum(launch, rows, out, term, operands...));
}

/// Writes value(j, elements...) to a row of an output, or adds it.
template <class Out, class Element, class... T>
KEEL_INLINE void write_row(Row const& row, Out* out, Index width, bool accumulate,
                           Element const& value, T const*... operands) {
  if (accumulate) {
    each_element(
        row, width, [&](Index j, Out& y, T... x) { y = y + value(j, x...); }, updated(out),
        operands...);
  } else {
    each_element(
        row, width, [&](Index j, Out& y, T... x) { y = value(j, x...); }, out, operands...);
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
