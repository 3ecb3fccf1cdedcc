#pragma once

#include "spec/spec.hpp"

namespace keel {

/// The rate of step `step`, counted from 1, in a run of `steps`. It rises to `peak` over the
/// warm-up, and a decay reaches min_lr on the last step.
double learning_rate(ScheduleSpec const& schedule, double peak, std::int64_t step,
                     std::int64_t steps);

}  // namespace keel
