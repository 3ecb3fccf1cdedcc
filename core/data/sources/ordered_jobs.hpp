#pragma once

#include <sched.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <future>

namespace keel {

/// Runs jobs on all the cores of this process and hands over their results in order. Only a few are
/// under way at a time, so memory does not grow with their number.
template <class Result>
class OrderedJobs {
 public:
  explicit OrderedJobs(std::function<void(Result const&)> consume) : consume_(std::move(consume)) {
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) == 0) window_ = 2 * CPU_COUNT(&cores);
  }

  void add(std::function<Result()> job) {
    while (running_.size() >= window_) consume_oldest();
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
  std::size_t window_ = 2 * std::max(1U, std::thread::hardware_concurrency());
  std::deque<std::future<Result>> running_;
};

}  // namespace keel
