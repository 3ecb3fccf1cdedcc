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
  /// Asked before each plan, with the number made and the best so far. False ends the search.
  std::function<bool(int plans, Candidate const* best)> goes_on;
};

struct Tuning {
  std::vector<Candidate> fitting;     // the best few, each planned and verified for all ranks
  std::optional<Candidate> smallest;  // set if none fits
  int plans = 0;
  bool is_complete = false;  // whether it ended for want of anything promising
};

/// Moves from the best settings so far to those next to them, and plans and times each.
/// `experiment` is that of the pinned overrides.
Tuning tune(Experiment const& experiment, TuningTask const& task);

}  // namespace keel
