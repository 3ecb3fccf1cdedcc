#pragma once

#include <cstddef>
#include <vector>

namespace keel {

/// A queue that stops allocating once it has been through its longest stretch without emptying.
template <class T>
class Fifo {
 public:
  bool empty() const { return items_.empty(); }
  T& front() { return items_[head_]; }
  T const& front() const { return items_[head_]; }
  /// Counts from the front.
  T const& at(std::size_t index) const { return items_.at(head_ + index); }
  void push(T const& item) { items_.push_back(item); }

  void pop() {
    if (++head_ < items_.size()) return;
    items_.clear();
    head_ = 0;
  }

 private:
  std::vector<T> items_;
  std::size_t head_ = 0;
};

}  // namespace keel
