#pragma once

#include <stdexcept>
#include <string>

#include "run/train/step_record.hpp"
#include "store/checkpoint_manifest.hpp"

namespace keel {

/// The run's gradients have ceased to be finite.
class Diverged : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Keeps count of the steps skipped in a row. Returns a warning if this one was skipped, and throws
/// an explanation once there is no hope that the run will learn again.
std::string watch_skips(StepRecord const& record, DType precision, bool is_last,
                        Progress& progress);

/// Judges the weights that a step started from by its loss, and moves Progress::healthy_step on.
void watch_loss(StepRecord const& record, Progress& progress);

/// For a job that ends here. No later step will judge its last weights, so they count as healthy if
/// those before them were.
std::int64_t final_healthy_step(Progress const& progress);

}  // namespace keel
