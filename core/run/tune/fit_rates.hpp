#pragma once

#include <string>
#include <vector>

#include "plan/simulate/machine_pace.hpp"

namespace keel {

/// One call of a kernel, as timed in a real step.
struct KernelSample {
  std::string kernel;
  KernelWork work;
  double seconds = 0;
  bool only_multiplies = false;  // its op is a plain product with a weight
};

/// A step's time, as a profile takes it and as training does.
struct StepTimes {
  double waiting = 0;  // with a wait for the device after each instruction
  double flowing = 0;  // without
  double waits = 0;
};

/// Takes off each sample what the wait after it has added.
void remove_round_trips(std::vector<KernelSample>& samples, StepTimes const& step);

/// What the kernels that do the least take.
double fit_launch(std::vector<KernelSample> samples);

/// From the kernels that do little with each byte.
Curve fit_bandwidth(std::vector<KernelSample> const& samples, double launch);

/// Plain products give the curve. Each kernel's speed then makes its samples add up to their time.
Rates fit_rates(std::vector<KernelSample> const& samples, double launch, Curve const& bandwidth);

}  // namespace keel
