#pragma once

#include <map>
#include <vector>

#include "plan/compile.hpp"
#include "plan/simulate/simulator.hpp"
#include "plan/simulate/typical_step.hpp"

namespace keel {

/// A FLOP takes a second, and nothing else takes any time.
Pace flops_pace();

/// The first rank of each stage. No other has a larger part of any tensor.
std::vector<int> first_ranks(Compiler const& compiler);

/// Times a job's step on the first rank of each stage.
class StepTimer {
 public:
  /// The compiler must outlive it. Without `typical`, the examples are full.
  StepTimer(Compiler const& compiler, Pace pace, std::optional<TypicalStep> const& typical = {});

  /// Takes the programs of those ranks, and passes over others.
  void add(int rank, Program const& program);
  std::vector<RankTime> stages();

 private:
  Compiler const& compiler_;
  std::optional<TypicalStep> typical_;
  std::vector<int> ranks_;
  Simulator simulator_;
  std::map<int, int> trace_of_;
};

/// The time of the last stage to finish.
double step_seconds(std::vector<RankTime> const& stages);

/// The stages' mean share of the step in which they wait for each other's work.
double idle_share(std::vector<RankTime> const& stages);

}  // namespace keel
