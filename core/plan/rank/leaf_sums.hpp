#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "plan/rank/plan_builder.hpp"

// The sums over a step's leaves (plan/sharding/leaves.hpp). Each is ((a + b) + c) + ... in the
// order of the leaves, which is that of the micro-batches and within each that of the ranks.
// Collectives only move the terms, so their algorithms cannot matter.
namespace keel {

/// Each rank adds up an even share of every bucket. Buckets are named as in BucketTraffic, and
/// `use` as in StepTensor.
class LeafGradients {
 public:
  LeafGradients(ShardedJob const& sharded, Storage const& storage, PlanBuilder& builder);

  /// The whole bucket into which the running leaf's gradients go.
  Span term(int bucket, int use);
  /// That is complete. If `final`, it was the step's last.
  void add_term(int bucket, int use, bool final);
  void finish_additions();
  /// Leaves each rank's ranges of the gradients complete.
  void end_backward();

 private:
  using Sum = std::pair<int, int>;  // a bucket and a use
  /// Terms on their way, one axis at a time, to the ranks that add them.
  struct Addition {
    Sum sum;
    Span terms;  // `count` of them, end to end
    std::int64_t count = 1;
    std::size_t axes_done = 0;
    bool final = false;
  };

  Bucket const& shared(int bucket) const;
  void exchange(Addition& addition, int axis);
  void add(Addition const& addition);
  /// Takes the next step of each.
  void advance();
  void join_uses(int bucket);
  /// Gets the rank's range from those that have added up its parts.
  void deliver(int bucket);

  ShardedJob const& sharded_;
  Storage const& storage_;
  PlanBuilder& builder_;
  std::map<Sum, Span> open_;
  std::set<Sum> begun_;
  std::vector<Addition> additions_;
};

/// Keeps each leaf's totals apart until the step's end.
class LeafTotals {
 public:
  LeafTotals(ShardedJob const& sharded, Storage const& storage, PlanBuilder& builder);

  /// Moves the running micro-batch's total of a Mean out of Program::totals.
  void set_aside(int mean);
  /// Completes the means of Program::totals on every rank.
  void add_up();

 private:
  ShardedJob const& sharded_;
  Storage const& storage_;
  PlanBuilder& builder_;
  Span means_;  // of Program::totals
  Span table_;  // the same for each rank and micro-batch
  Span own_;
};

}  // namespace keel
