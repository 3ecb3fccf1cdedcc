#include "run/train/progress_bar.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "base/units.hpp"

namespace keel {
namespace {

constexpr double seconds_between_bars = 0.1;
constexpr double seconds_between_lines = 5;

bool is_terminal() {
  auto const* const kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

/// The figures behind a bar, no wider than the terminal, or it would scroll at each redraw.
std::string with_bar(double done, std::string const& figures) {
  winsize size = {};
  int const columns =
      ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
  constexpr int room_for_figures = 68;
  int const width = std::min(30, columns - room_for_figures);
  std::string bar;
  if (width >= 5) {
    auto const filled = static_cast<int>(done * width);
    bar = "[" + std::string(filled, '#') + std::string(width - filled, '.') + "] ";
  }
  return (bar + figures).substr(0, columns - 1);
}

}  // namespace

ProgressBar::ProgressBar(std::int64_t steps) : steps_(steps), on_terminal_(is_terminal()) {}

void ProgressBar::show(StepRecord const& record, std::int64_t last_step) {
  // The first step is slow, since it is the first to touch its memory.
  double const fading = ++steps_seen_ == 2 ? 0 : 0.95;
  recent_steps_ = fading * recent_steps_ + 1;
  recent_tokens_ = fading * recent_tokens_ + static_cast<double>(record.tokens);
  recent_seconds_ = fading * recent_seconds_ + record.seconds;
  seconds_seen_ += record.seconds;

  bool const lasting = !record.validation.empty() || record.step == last_step;
  double const interval = on_terminal_ ? seconds_between_bars : seconds_between_lines;
  if (!lasting && steps_seen_ > 1 && seconds_seen_ - shown_at_ < interval) return;
  shown_at_ = seconds_seen_;

  auto const steps_left = static_cast<double>(last_step - record.step);
  auto text = fmt::format("step {}/{}  {}  {} tokens/s", record.step, steps_,
                          describe_losses(record), format_count(recent_tokens_ / recent_seconds_));
  if (auto const seconds = steps_left * recent_seconds_ / recent_steps_; seconds > 0) {
    text += fmt::format("  {} left", format_duration(std::ceil(seconds)));
  }
  clear();
  drawn_ = on_terminal_ && !lasting;
  auto const done = static_cast<double>(record.step) / static_cast<double>(steps_);
  std::fputs((drawn_ ? with_bar(done, text) : text + "\n").c_str(), stderr);
}

void ProgressBar::clear() {
  if (drawn_) std::fputs("\r\033[K", stderr);
  drawn_ = false;
}

std::string describe_figures(Figures const& figures) {
  std::string text;
  for (auto const& [name, value] : figures) text += fmt::format("  {} {:.4f}", name, value);
  return text;
}

std::string describe_losses(StepRecord const& record) {
  return fmt::format("loss {:.4f}{}", record.state.loss, describe_figures(record.validation));
}

}  // namespace keel
