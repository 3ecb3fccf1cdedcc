#pragma once

#include <string>

#include "run/status_line.hpp"
#include "run/train/step_record.hpp"

namespace keel {

/// Shows a run's progress on standard error.
class ProgressBar {
 public:
  explicit ProgressBar(std::int64_t steps) : steps_(steps) {}

  void show(StepRecord const& record, std::int64_t last_step);
  /// Makes room for another message.
  void clear() { line_.clear(); }

 private:
  std::int64_t steps_;
  StatusLine line_;
  std::int64_t steps_seen_ = 0;
  double seconds_seen_ = 0;
  double shown_at_ = 0;
  /// Sums in which older steps fade.
  double recent_steps_ = 0;
  double recent_tokens_ = 0;
  double recent_seconds_ = 0;
};

/// Each after two spaces.
std::string describe_figures(Figures const& figures);

/// As in "loss 2.3104  valid_loss 2.3511".
std::string describe_losses(StepRecord const& record);

}  // namespace keel
