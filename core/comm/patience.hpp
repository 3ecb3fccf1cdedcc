#pragma once

#include <chrono>
#include <string>

#include "comm/world.hpp"

namespace keel {

/// Paces a loop that polls for other ranks: eager at first, then sleeping ever longer.
class Patience {
 public:
  /// A longer gap between two looks is taken for a suspension, and counts only as this many
  /// seconds.
  static constexpr double longest_gap = 0.25;

  explicit Patience(World const& world);

  /// Something moved, so the wait begins anew.
  void renew();
  /// How long it has lasted. Time in which this process did not run, as when the whole job is
  /// suspended, is left out.
  double seconds() const;
  /// Whether the watchdog's limit has passed.
  bool exhausted() const { return limit_ > 0 && seconds() >= limit_; }
  /// Pauses between two polls. False once exhausted.
  bool pause() const;

 private:
  double limit_;
  double eager_seconds_;
  mutable double waited_ = 0;
  mutable std::chrono::steady_clock::time_point looked_at_ = std::chrono::steady_clock::now();
};

/// The watchdog's message.
std::string hang_report(World const& world, std::string const& awaited);

}  // namespace keel
