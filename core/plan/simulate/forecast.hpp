#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plan/report/summary.hpp"
#include "plan/simulate/machine_profile.hpp"
#include "plan/simulate/simulator.hpp"
#include "plan/simulate/typical_step.hpp"

namespace keel {

/// The most that any rank of a job needs.
struct MemoryNeed {
  std::int64_t arena = 0;   // on the device
  std::int64_t device = 0;  // with what libraries are assumed to take
  std::int64_t host = 0;    // on a CPU, the device arena too

  void add(ArenaSizes const& arenas, Job const& job);
  /// The larger of its two shares of a machine's memory.
  double share_of(MachineProfile const& machine) const;
};

/// How a job would do on a machine.
struct Forecast {
  MachineProfile machine;
  MemoryNeed need;
  std::vector<RankTime> stages;
  std::vector<std::string> streams;  // the names that RankTime's streams have
  double step_seconds = 0;
  double tokens_per_second = 0;
  double share_of_peak = 0;  // of the model's own FLOPs, without replays
  std::optional<double> run_seconds;
  bool follows_data = false;  // otherwise every example is taken to be full

  bool fits() const { return need.share_of(machine) <= 1; }
};

Forecast forecast(Compiler const& compiler, PlanSummary const& summary,
                  MachineProfile const& machine, TrainSpec const& train,
                  std::optional<std::int64_t> steps, ExampleSizes const& sizes = {});

/// The share of the peak that a job has at one token a second.
double share_of_peak_per_token(Compiler const& compiler, MachineProfile const& machine,
                               TrainSpec const& train);

/// What `keel plan --machine` adds to the text, and to the JSON.
std::string forecast_as_text(Forecast const& forecast);
Value with_forecast(Value plan, Forecast const& forecast);

}  // namespace keel
