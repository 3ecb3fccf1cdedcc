#pragma once

#include <optional>
#include <vector>

#include "plan/rank/plan_builder.hpp"

namespace keel {

/// Gathers weights ahead of their readers, and reduces gradients behind their writers.
/// Buckets are named by their position in Storage::buckets.
class BucketTraffic {
 public:
  BucketTraffic(Design const& design, Storage const& storage, PlanBuilder& builder);

  /// Collects the ranges that other ranks updated in the last step.
  void begin_step();
  /// `reads` are the buckets whose weights the segment needs, in order.
  void begin_segment(std::vector<int> reads);

  Operand weight(int parameter);
  /// For a node that is about to add a term.
  Operand gradient(int parameter);

  /// A segment has added its last term to a bucket. If `final`, no later segment adds any.
  void gradients_added(int bucket, bool final);
  /// Completes what is in flight.
  void settle();
  /// Leaves each rank's ranges of the gradients complete.
  void end_backward();

 private:
  struct State {
    std::optional<Span> weights;    // whole and current
    std::optional<Span> gradients;  // whole, and being added to
    bool range_has_terms = false;
  };
  struct Reduction {
    int bucket = 0;
    int instruction = 0;
    std::optional<Span> term;  // still to be added to the rank's range
  };

  int position_of(int parameter) const;
  Operand member(Span whole, DType dtype, int parameter) const;
  int start(Collective::Kind kind, int bucket, DType dtype, Span from, Span to);
  void gather(int bucket);
  Span gradients_of(int bucket);
  void finish_reduction();

  Design const& design_;
  Storage const& storage_;
  PlanBuilder& builder_;
  std::vector<State> states_;
  std::vector<bool> has_term_;  // for each parameter
  std::vector<int> reads_;
  std::optional<Reduction> reduction_;
};

}  // namespace keel
