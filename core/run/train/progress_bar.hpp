#pragma once

#include <string>

#include "run/train/step_record.hpp"

namespace keel {

/// Shows a run's progress on standard error: as a bar on a terminal, otherwise as a plain line now
/// and then.
class ProgressBar {
 public:
  explicit ProgressBar(std::int64_t steps);
  ~ProgressBar() { clear(); }
  ProgressBar(ProgressBar const&) = delete;
  ProgressBar& operator=(ProgressBar const&) = delete;

  void show(StepRecord const& record, std::int64_t last_step);
  /// Makes room for another message.
  void clear();

 private:
  std::int64_t steps_;
  bool on_terminal_;
  bool drawn_ = false;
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
