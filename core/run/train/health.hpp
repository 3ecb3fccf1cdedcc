#pragma once

#include <deque>
#include <stdexcept>
#include <string>

#include "run/train/step_record.hpp"
#include "store/checkpoint_manifest.hpp"

namespace keel {

/// The run's gradients have ceased to be finite, or its model has collapsed.
class Diverged : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Keeps count of the steps skipped in a row. Returns a warning if this one was skipped, and throws
/// an explanation once there is no hope that the run will learn again.
std::string watch_skips(StepRecord const& record, DType precision, bool is_last,
                        Progress& progress);

/// The loss of a model that gives all its answers the same chance; infinite if there is no such.
double guessing_loss(Graph const& graph);

class LossWatch {
 public:
  explicit LossWatch(double guessing_loss) : guessing_loss_(guessing_loss) {}

  /// Judges the weights that a step started from, and moves Progress::healthy_step on.
  void watch(StepRecord const& record, Progress& progress);

  /// For a run that ends: throws Diverged if its model had learnt something, and lost it all. A
  /// spike may pass, so no run is ended early for this.
  void require_no_collapse(Progress const& progress) const;

 private:
  /// The loss that lies this share of the way from the lowest mean to guessing; infinite until the
  /// model does better than guess.
  double towards_guessing(double lowest, double share) const;

  double guessing_loss_;
  std::deque<bool> lately_wrecked_;
};

/// In its place where the model makes its own examples, so that the loss says nothing of its
/// health.
class RolloutWatch {
 public:
  /// True once, after some steps in a row without a gradient. Moves Progress::healthy_step on.
  bool has_just_stalled(StepRecord const& record, Progress& progress);

  static constexpr char const* warning =
      "warning: the last steps had no gradient, as when each prompt's completions all get the same "
      "reward. Unless the task is learnt, see rollouts.jsonl, and reward what is partly right too.";

 private:
  std::int64_t idle_steps_ = 0;
  bool has_stalled_ = false;
};

/// For a job that ends here. No later step will judge its last weights, so they count as healthy if
/// those before them were.
std::int64_t final_healthy_step(Progress const& progress);

}  // namespace keel
