#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <thread>

namespace keel::cuda {

/// Watches a call that blocks and cannot be polled. Unless it is destroyed in time, it runs
/// `give_up` on a thread of its own.
class Deadline {
 public:
  /// 0 seconds is no limit.
  Deadline(double seconds, std::function<void()> const& give_up)
      : watcher_([seconds, give_up, met = met_.get_future()] {
          if (seconds <= 0) return;
          if (met.wait_for(std::chrono::duration<double>(seconds)) == std::future_status::timeout)
            give_up();
        }) {}
  ~Deadline() {
    met_.set_value();
    watcher_.join();
  }
  Deadline(Deadline const&) = delete;
  Deadline& operator=(Deadline const&) = delete;

 private:
  std::promise<void> met_;
  std::thread watcher_;
};

}  // namespace keel::cuda
