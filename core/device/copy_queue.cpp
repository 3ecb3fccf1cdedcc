#include "device/copy_queue.hpp"

#include <stdexcept>

namespace keel {

CopyQueue::CopyQueue(std::function<void(CopyJob const&)> perform, bool held_back)
    : perform_(std::move(perform)), held_back_(held_back) {}

CopyQueue::~CopyQueue() {
  {
    std::lock_guard const lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

Ticket CopyQueue::push(CopyJob const& job) {
  std::lock_guard const lock(mutex_);
  if (!thread_.joinable()) thread_ = std::thread([this] { work(); });
  jobs_.push(job);
  ++pushed_;
  if (!held_back_) {
    released_ = pushed_;
    changed_.notify_all();
  }
  return pushed_;
}

bool CopyQueue::finished(Ticket ticket) {
  std::lock_guard const lock(mutex_);
  return done_ >= ticket;
}

void CopyQueue::wait(Ticket ticket) {
  std::unique_lock lock(mutex_);
  if (ticket > pushed_) throw std::logic_error("a wait for a copy that was never started");
  if (ticket > released_) {
    released_ = ticket;
    changed_.notify_all();
  }
  changed_.wait(lock, [&] { return done_ >= ticket || failure_; });
  if (failure_) std::rethrow_exception(failure_);
}

void CopyQueue::work() {
  std::unique_lock lock(mutex_);
  while (!failure_) {
    changed_.wait(lock, [&] { return stopping_ || done_ < released_; });
    if (stopping_) return;
    CopyJob const job = jobs_.front();
    jobs_.pop();
    lock.unlock();
    std::exception_ptr failure;
    try {
      perform_(job);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = failure;
    ++done_;
    changed_.notify_all();
  }
}

}  // namespace keel
