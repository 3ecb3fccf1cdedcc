#pragma once

#include <string>

namespace keel {

/// Progress on standard error: a bar on a terminal, otherwise a plain line now and then.
class StatusLine {
 public:
  StatusLine();
  ~StatusLine() { clear(); }
  StatusLine(StatusLine const&) = delete;
  StatusLine& operator=(StatusLine const&) = delete;

  /// How many seconds to leave between two calls of `show`.
  double interval() const;
  /// `done` is from 0 to 1. A lasting line stays on the terminal, without its bar.
  void show(double done, std::string const& figures, bool lasting);
  /// Makes room for another message.
  void clear();

 private:
  bool on_terminal_;
  bool drawn_ = false;
};

}  // namespace keel
