#pragma once

#include <optional>
#include <set>
#include <vector>

#include "plan/rank/leaf_sums.hpp"
#include "plan/rank/plan_builder.hpp"

namespace keel {

/// Gathers weights ahead of their readers, and reduces gradients behind their writers.
/// Buckets are named by their position in Storage::buckets.
class BucketTraffic {
 public:
  BucketTraffic(ShardedJob const& sharded, Storage const& storage, PlanBuilder& builder);

  /// Collects the ranges that other ranks updated in the last step.
  void begin_step();
  /// `reads` are the buckets whose weights the segment needs, in order.
  void begin_segment(std::vector<int> reads);

  /// An encoded one is decoded into a temporary, unless its reader `decodes`.
  Operand weight(int parameter, bool decodes = false);
  /// For a node that is about to add a term. `use` is StepTensor::use.
  Operand gradient(int parameter, int use);

  /// A segment has added its last term to a bucket. If `final`, no later segment adds any.
  void gradients_added(int bucket, int use, bool final);
  /// Takes the steps that are left of the reductions under way.
  void finish_reductions();
  /// Leaves each rank's ranges of the gradients complete.
  void end_backward();

 private:
  struct State {
    std::optional<Span> weights;    // whole, and current once no gather is left
    std::optional<Span> gradients;  // whole, and being added to
    int gathers_left = 0;           // one for each cut, the last first
    bool range_has_terms = false;
  };
  /// Collectives on several axes, of which each needs the one before. A stream can wait for another
  /// only by way of the compute stream, so each step gets the time of one bucket's backward pass.
  struct Reduction {
    int bucket = 0;
    Span whole;
    bool adds = false;  // the result is a term, to be added to the rank's range
    bool final = false;
    int steps_done = 0;
    int instruction = -1;  // the last one started
  };

  int position_of(int parameter) const;
  Bucket const& shared(int bucket) const;
  Operand member(Span whole, TensorType const& type, int parameter) const;
  int start(Collective collective);
  /// Starts a bucket's gathers until only `left` remain.
  void gather(int bucket, int left);
  Span gradients_of(int bucket);
  /// Takes the next step, and says whether that was the last.
  bool advance(Reduction& reduction);
  void advance_reductions();

  ShardedJob const& sharded_;
  Storage const& storage_;
  PlanBuilder& builder_;
  std::vector<State> states_;
  std::set<std::pair<int, int>> has_term_;  // parameters, with their uses
  std::vector<int> reads_;
  std::vector<Reduction> reductions_;
  std::optional<LeafGradients> leaves_;  // in their place, under train.same_bits
};

}  // namespace keel
