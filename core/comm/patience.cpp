#include "comm/patience.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "comm/mpi.hpp"

namespace keel {

Patience::Patience(World const& world)
    : limit_(world.watchdog()), eager_seconds_(world.handle().crowded ? 100e-6 : 20e-3) {}

void Patience::renew() {
  waited_ = 0;
  looked_at_ = std::chrono::steady_clock::now();
}

double Patience::seconds() const {
  auto const now = std::chrono::steady_clock::now();
  waited_ += std::min(std::chrono::duration<double>(now - looked_at_).count(), longest_gap);
  looked_at_ = now;
  return waited_;
}

bool Patience::pause() const {
  double const waited = seconds();
  if (waited < eager_seconds_) {
    std::this_thread::yield();
  } else {
    // Oversleeping then costs only a small part of the time that was lost anyway.
    std::this_thread::sleep_for(std::chrono::duration<double>(std::min(waited / 64, 2e-3)));
  }
  return !exhausted();
}

std::string hang_report(World const& world, std::string const& awaited) {
  return fmt::format(
      "watchdog: nothing moved for {:g} s while rank {} was waiting for {}. A rank has stopped or "
      "is stuck; if it is only slow, raise train.watchdog.",
      world.watchdog(), world.rank(), awaited);
}

}  // namespace keel
