#include "run/experiment/learning_rate.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace keel {
namespace {

/// A share is rounded up, as in Transformers, but not by rounding error: 0.07 of 100 steps are 7.
double in_steps(double span, std::int64_t steps) {
  return span >= 1 ? span : std::ceil(span * static_cast<double>(steps) * (1 - 1e-14));
}

}  // namespace

double learning_rate(ScheduleSpec const& schedule, double peak, std::int64_t step,
                     std::int64_t steps) {
  using Kind = ScheduleSpec::Kind;
  auto const now = static_cast<double>(step);
  auto const last = static_cast<double>(std::max(steps, step));
  double const warmup = in_steps(schedule.warmup, steps);
  if (now <= warmup) return peak * now / warmup;
  double const stable_until = schedule.kind == Kind::wsd
                                  ? std::max(warmup, last - in_steps(schedule.decay, steps))
                                  : warmup;
  if (schedule.kind == Kind::constant || now <= stable_until) return peak;
  double const done = (now - stable_until) / (last - stable_until);
  double const left =
      schedule.kind == Kind::cosine ? (1 + std::cos(std::numbers::pi * done)) / 2 : 1 - done;
  return schedule.min_lr + (peak - schedule.min_lr) * left;
}

}  // namespace keel
