#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "plan/simulate/forecast.hpp"
#include "spec/read_spec.hpp"

namespace keel {

class Experiment;

struct Candidate {
  std::vector<std::string> overrides;  // the user's, and then the search's
  double step_seconds = 0;
  MemoryNeed need;
};

struct TuningTask {
  /// The spec under these overrides.
  std::function<SpecDocument(std::vector<std::string> const&)> load;
  std::vector<std::string> pinned;  // the user's overrides
  int ranks = 1;
  MachineProfile machine;
  /// Asked before each piece of work, with the plans made and the best so far. False ends the
  /// search as soon as it has a plan.
  std::function<bool(int plans, Candidate const* best)> goes_on;
  double headroom = 0.05;  // the share of the device's memory that stays free
  /// Multiplies the work that it may do, and widens what counts as promising.
  double effort = 1;
  bool bounds_work = true;  // if not, it goes on for as long as anything is promising

  /// The device memory that a rank may use.
  std::int64_t room() const;
  /// The least memory of a device that has room for so many bytes.
  std::int64_t memory_for(std::int64_t bytes) const;
};

struct Tuning {
  std::vector<Candidate> fitting;     // the best few, each planned and verified for all ranks
  std::optional<Candidate> smallest;  // set if none fits
  std::int64_t estimates = 0;
  int plans = 0;
  bool is_complete = false;  // whether it ended for want of anything promising
};

/// Ranks all settings by an estimate, and plans and times the best. Its bound is on work, not time,
/// so the result depends only on its arguments. `experiment` is that of the pinned overrides.
Tuning tune(Experiment const& experiment, TuningTask const& task);

}  // namespace keel
