#pragma once

#include "run/experiment/evaluation.hpp"
#include "run/rollouts/rollouts.hpp"

namespace keel {

/// The figures of some rollouts, under TRL's names. There are none until some are added.
class RolloutTally {
 public:
  void add(Rollouts const& rollouts);

  Figures means() const;
  /// Those, with spreads, extremes, and each reward's own.
  Figures all_figures() const;

 private:
  std::vector<double> rewards_;
  std::vector<RewardScores> each_;  // like `rewards_`, without abstentions
  std::vector<double> lengths_;
  double truncated_ = 0;
  double in_even_groups_ = 0;  // whose rewards are all the same
};

}  // namespace keel
