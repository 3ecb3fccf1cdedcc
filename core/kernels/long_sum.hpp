#pragma once

#include <keel/kernel.hpp>

namespace keel::kernels {

/// Row::sum for rows of any length. In one long fp32 sum, a large term would swallow thousands of
/// small ones.
template <class Term>
KEEL_INLINE double long_sum(Row const& row, Index width, Term const& term) {
  constexpr Index block = 1024;
  double total = 0;
  for (Index first = 0; first < width; first += block) {
    Index const length = width - first < block ? width - first : block;
    total += row.sum(length, [&](Index j) { return term(first + j); });
  }
  return total;
}

}  // namespace keel::kernels
