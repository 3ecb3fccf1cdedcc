#include "run/experiment/learning_rate.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace keel {

double learning_rate(ScheduleSpec const& schedule, double peak, std::int64_t step,
                     std::int64_t steps) {
  if (step <= schedule.warmup) {
    return peak * static_cast<double>(step) / static_cast<double>(schedule.warmup);
  }
  if (schedule.kind == ScheduleSpec::Kind::constant) return peak;
  double const done = static_cast<double>(step - schedule.warmup) /
                      static_cast<double>(std::max(steps, step) - schedule.warmup);
  double const left = schedule.kind == ScheduleSpec::Kind::linear
                          ? 1 - done
                          : (1 + std::cos(std::numbers::pi * done)) / 2;
  return schedule.min_lr + (peak - schedule.min_lr) * left;
}

}  // namespace keel
