#pragma once

#include "run/train/checkpoint_keeper.hpp"

// A run's evaluations. A request to stop cuts one short, and the resume makes it again.
namespace keel {

/// Collective. Evaluates the first weights, into baseline.json.
void evaluate_baseline(RunState& run, RunLog& log, CheckpointKeeper& keeper);

/// Collective. Evaluates the step in `run.unlogged`, logs it, and saves it if it is the best.
void evaluate_step(RunState& run, RunLog& log, CheckpointKeeper& keeper);

/// Renames it to baseline.N.json, for a run whose validation data is no longer the same.
void set_baseline_aside(std::filesystem::path const& run_dir);

/// A table of each figure before and after. Empty without a baseline.
std::string before_and_after(std::filesystem::path const& run_dir, Figures const& after);

}  // namespace keel
