#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

#include "device/device.hpp"
#include "device/fifo.hpp"

namespace keel {

struct CopyJob {
  ArenaRange to;
  ArenaRange from;
  void* context = nullptr;  // the back end's own
};

/// Performs copies in order on a thread of its own, which starts with the first of them.
class CopyQueue {
 public:
  /// With `held_back`, no copy begins before it, or a later one, is waited for.
  explicit CopyQueue(std::function<void(CopyJob const&)> perform, bool held_back = false);
  /// Drops the copies that have not begun.
  ~CopyQueue();
  CopyQueue(CopyQueue const&) = delete;
  CopyQueue& operator=(CopyQueue const&) = delete;

  Ticket push(CopyJob const& job);
  bool finished(Ticket ticket);
  /// Throws what a copy has thrown. No copy is performed after that one.
  void wait(Ticket ticket);

 private:
  void work();

  std::function<void(CopyJob const&)> perform_;
  bool held_back_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Fifo<CopyJob> jobs_;
  Ticket pushed_ = 0;
  Ticket released_ = 0;
  Ticket done_ = 0;
  std::exception_ptr failure_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace keel
