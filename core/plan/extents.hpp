#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "plan/packing/lengths.hpp"
#include "plan/plan.hpp"

namespace keel {

/// A plan's extents in one micro-batch: shrinks what was planned for the most to what is there.
class Extents {
 public:
  Extents(Plan const& plan, Lengths const& lengths) : extents_(plan.extents), lengths_(lengths) {}

  std::int64_t tokens(int extent) const {
    auto const& planned = extents_[extent];
    auto const length = lengths_.of(planned.follows);
    if (planned.first < 0) return length;
    return std::clamp<std::int64_t>(length / planned.parts - planned.first, 0, planned.bound);
  }

  Lengths const& lengths() const { return lengths_; }

  Span shrink(Span span) const {
    span.offset = span.anchor + scaled(span.offset - span.anchor, span.extent);
    span.bytes = scaled(span.bytes, span.extent);
    return span;
  }

  void shrink(TensorRef const& planned, int extent, TensorRef& into) const {
    if (extent < 0) return;
    into.type.shape.at(1) = scaled(planned.type.shape[1], extent);
    if (extents_[extent].first >= 0) return;
    into.offset[1] = scaled(planned.offset[1], extent);
    into.whole[1] = scaled(planned.whole[1], extent);
  }

  /// `into` starts as a copy of `planned`.
  void shrink(Collective const& planned, Collective& into) const {
    auto const extent = std::max(planned.from.extent, planned.to.extent);
    for (auto const counts : {&Collective::counts, &Collective::receive_counts}) {
      std::transform((planned.*counts).begin(), (planned.*counts).end(), (into.*counts).begin(),
                     [&](std::int64_t count) { return scaled(count, extent); });
    }
    into.from = shrink(planned.from);
    into.to = shrink(planned.to);
  }

 private:
  std::int64_t scaled(std::int64_t planned, int extent) const {
    return extent < 0 ? planned : planned * tokens(extent) / extents_[extent].bound;
  }

  std::vector<PlannedExtent> const& extents_;
  Lengths lengths_;
};

}  // namespace keel
