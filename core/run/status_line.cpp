#include "run/status_line.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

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

StatusLine::StatusLine() : on_terminal_(is_terminal()) {}

double StatusLine::interval() const {
  return on_terminal_ ? seconds_between_bars : seconds_between_lines;
}

void StatusLine::show(double done, std::string const& figures, bool lasting) {
  clear();
  drawn_ = on_terminal_ && !lasting;
  std::fputs((drawn_ ? with_bar(done, figures) : figures + "\n").c_str(), stderr);
}

void StatusLine::clear() {
  if (drawn_) std::fputs("\r\033[K", stderr);
  drawn_ = false;
}

}  // namespace keel
