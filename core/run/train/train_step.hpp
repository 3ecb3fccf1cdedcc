#pragma once

#include "run/train/step_record.hpp"
#include "run/train/training.hpp"
#include "store/checkpoint_manifest.hpp"

namespace keel {

/// A run in progress, as the step and the parts around it see it. All ranks have the same.
struct RunState {
  Experiment const& experiment;
  TrainingOptions const& options;
  Engine& engine;
  double peak_share_per_token = 0;  // of options.machine
  Progress progress;
  std::int64_t steps = 0;
  std::int64_t last_step = 0;  // of this job
  std::optional<StepRecord> unlogged;
  std::string stop;  // why the job ends before the run does
  bool weights_are_whole = true;

  bool finished() const { return progress.step >= steps; }
  bool is_due(std::optional<std::int64_t> every) const {
    return every && progress.step % *every == 0;
  }
  bool is_due_an_evaluation() const {
    return finished() || is_due(experiment.spec().output.eval_every);
  }
  double share_of_peak(StepRecord const& record) const {
    return peak_share_per_token * static_cast<double>(record.tokens) / record.seconds;
  }
};

/// Collective. Feeds the next batch, updates the weights, and moves `run.progress` on.
StepRecord train_step(RunState& run);

}  // namespace keel
