#pragma once

#include <keel/elements.hpp>

#include "kernels/block.hpp"
#include "kernels/long_sum.hpp"
#include "kernels/math.hpp"

namespace keel::kernels {

/// Σ exp(x[j]) = exp(shift) × total.
struct ExponentialSum {
  float shift;
  double total;
};

KEEL_INLINE float shift_for(float most) { return most == -INFINITY ? 0.0F : most; }

#ifdef KOKKOS_ENABLE_CUDA

/// In one pass, since a GPU's caches do not hold the rows that it has under way.
template <class T>
KEEL_INLINE ExponentialSum sum_exponentials(LongRow const& row, T const* x, Index width) {
  constexpr int size = detail::pack_size<T const*>;
  float most = -INFINITY;
  float total = 0;
  row.each(detail::pack_count<T const*>(width), [&](Index pack) {
    float values[size];
    float higher = most;
    auto const take = [&](int k, bool real, Index, T value) {
      values[k] = real ? float{value} : -INFINITY;
      higher = fmaxf(higher, values[k]);
    };
    detail::visit_pack<size>(pack, width, take, x);
    float sum = 0;
    for (float const value : values) sum += math::exp_below(value - shift_for(higher));
    total = total * math::exp_below(most - shift_for(higher)) + sum;
    most = higher;
  });
  float const shift = shift_for(row.max_of(most));
  return {shift, row.sum_of(total * math::exp_below(most - shift))};
}

#else

template <class T>
KEEL_INLINE ExponentialSum sum_exponentials(LongRow const& row, T const* x, Index width) {
  float const shift = shift_for(row.max(width, [&](Index j) { return float{x[j]}; }));
  return {shift, long_sum(row, width, [&](Index j) { return math::exp_below(x[j] - shift); })};
}

#endif

}  // namespace keel::kernels
