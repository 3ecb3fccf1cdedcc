#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "plan/packing/packing.hpp"
#include "plan/plan.hpp"

namespace keel {

/// A plan's extents in one micro-batch: shrinks what was planned for the most to what is there.
class Extents {
 public:
  using Lengths = Packing::Lengths;

  Extents(Plan const& plan, Lengths lengths) : extents_(plan.extents), lengths_(lengths) {}

  std::int64_t tokens(int extent) const {
    auto const& planned = extents_[extent];
    auto const length = lengths_[planned.length];
    if (planned.first < 0) return length;
    return std::clamp<std::int64_t>(length / planned.parts - planned.first, 0, planned.bound);
  }

  std::int64_t documents() const { return lengths_[Packing::documents]; }
  std::span<std::int64_t const> longer_documents() const {
    return std::span(lengths_).subspan(Packing::documents + 1);
  }

  Span shrink(Span span) const {
    span.offset = span.anchor + scaled(span.offset - span.anchor, span.extent);
    span.bytes = scaled(span.bytes, span.extent);
    return span;
  }

  /// The tokens are dimension 1, or the last of a tensor that has been flattened.
  void shrink(TensorRef const& planned, int extent, TensorRef& into) const {
    if (extent < 0) return;
    auto const dim = planned.type.leading >= 2 ? 1 : planned.type.shape.size() - 1;
    into.type.shape[dim] = scaled(planned.type.shape[dim], extent);
    if (extents_[extent].first >= 0) return;
    into.offset[dim] = scaled(planned.offset[dim], extent);
    into.whole[dim] = scaled(planned.whole[dim], extent);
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
