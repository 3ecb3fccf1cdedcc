#pragma once

#include <sched.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <future>

namespace keel {

/// Those that threads started from this one may run on: under OMP_PROC_BIND, only its own place.
inline int usable_processors() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
}

/// Runs jobs on threads and hands over their results in order. Only a few are under way at a time,
/// so memory does not grow with their number.
template <class Result>
class OrderedJobs {
 public:
  /// One at a time, they run on the caller's thread.
  explicit OrderedJobs(std::function<void(Result const&)> consume,
                       int at_once = 2 * usable_processors())
      : consume_(std::move(consume)), at_once_(at_once) {}

  void add(std::function<Result()> job) {
    if (at_once_ == 1) return consume_(job());
    while (std::ssize(running_) >= at_once_) consume_oldest();
    running_.push_back(std::async(std::launch::async, std::move(job)));
  }

  void finish() {
    while (!running_.empty()) consume_oldest();
  }

 private:
  void consume_oldest() {
    consume_(running_.front().get());
    running_.pop_front();
  }

  std::function<void(Result const&)> consume_;
  int at_once_;
  std::deque<std::future<Result>> running_;
};

}  // namespace keel
