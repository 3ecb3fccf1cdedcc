#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "comm/world.hpp"
#include "run/experiment/experiment.hpp"

namespace keel {

struct TrainingOptions {
  bool resume_changed = false;
  bool profile = false;
  bool trace = false;
  std::vector<std::string> command;  // its words without the flags, for advice
  std::string hardware;              // a line for the user
  /// When `train.time_limit` began to run.
  std::chrono::steady_clock::time_point started = std::chrono::steady_clock::now();
  std::optional<std::string> machine = {};  // a profile, for the share of its peak
};

/// A line with every value that the spec left open.
std::string describe_defaults(Experiment const& experiment, Job const& job, bool resumes);

/// Collective. Trains from the start, or from the newest checkpoint in `output.dir`, until the last
/// step or a request to stop. Returns the result for rank 0 to print.
std::string run_training(Experiment const& experiment, TrainingOptions const& options,
                         World const& world);

}  // namespace keel
