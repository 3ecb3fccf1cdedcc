#include "run/train/progress_bar.hpp"

#include <fmt/core.h>

#include <cmath>

#include "base/units.hpp"

namespace keel {

void ProgressBar::show(StepRecord const& record, std::int64_t last_step) {
  // The first step is slow, since it is the first to touch its memory.
  double const fading = ++steps_seen_ == 2 ? 0 : 0.95;
  recent_steps_ = fading * recent_steps_ + 1;
  recent_tokens_ = fading * recent_tokens_ + static_cast<double>(record.tokens);
  recent_seconds_ = fading * recent_seconds_ + record.seconds;
  seconds_seen_ += record.seconds;

  bool const lasting = !record.validation.empty() || record.step == last_step;
  if (!lasting && steps_seen_ > 1 && seconds_seen_ - shown_at_ < line_.interval()) return;
  shown_at_ = seconds_seen_;

  auto const steps_left = static_cast<double>(last_step - record.step);
  auto text = fmt::format("step {}/{}  {}  {} tokens/s", record.step, steps_,
                          describe_losses(record), format_count(recent_tokens_ / recent_seconds_));
  if (auto const seconds = steps_left * recent_seconds_ / recent_steps_; seconds > 0) {
    text += fmt::format("  {} left", format_duration(std::ceil(seconds)));
  }
  line_.show(static_cast<double>(record.step) / static_cast<double>(steps_), text, lasting);
}

std::string describe_figures(Figures const& figures) {
  std::string text;
  for (auto const& [name, value] : figures) text += fmt::format("  {} {:.4f}", name, value);
  return text;
}

std::string describe_losses(StepRecord const& record) {
  auto shown = record.details;
  std::erase_if(shown, [](auto const& figure) { return figure.first != "reward"; });
  return fmt::format("loss {:.4f}{}{}", record.state.loss, describe_figures(shown),
                     describe_figures(record.validation));
}

}  // namespace keel
