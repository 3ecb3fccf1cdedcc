#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

namespace keel {

/// A handle on a set of ranks, for small exchanges between their hosts. Copies are cheap.
/// Unless a function only describes the set, all its ranks must call it, in the same order.
class World {
 public:
  /// This process alone. It needs no MPI.
  static World self();
  /// Every rank of the job; `self()` until a Process has started.
  static World all();

  int rank() const;
  int size() const;

  /// The ranks that pass the same colour, in their present order.
  World split(int color) const;
  /// The ranks that share this one's memory.
  World same_host() const;

  /// Waiting longer than this for another rank throws a report of what was waited for; 0 waits for
  /// ever. It holds for all copies of this handle, and for worlds split from it afterwards.
  void set_watchdog(double seconds) const;
  double watchdog() const;

  /// `what` ends the sentence "waiting for ..." in the watchdog's report.
  void barrier(char const* what = "a barrier") const;
  std::string broadcast(std::string bytes, int root = 0) const;
  /// Each rank's bytes, of any length, by rank.
  std::vector<std::string> all_gather(std::string const& bytes) const;
  /// The same, but only rank 0 gets a result.
  std::vector<std::string> gather(std::string const& bytes) const;

  template <class T>
  requires std::is_trivially_copyable_v<T> &&
      (!std::is_array_v<T>)std::vector<T> all_gather(T const& value) const {
    static_assert(!std::is_same_v<T, bool>, "std::vector<bool> is packed: gather an int");
    std::vector<T> all(size());
    all_gather_bytes(&value, all.data(), sizeof(T));
    return all;
  }

  /// Runs `work`, which must not communicate. If it throws on any rank, every rank throws the
  /// lowest such rank's message, and an InputError stays one.
  void together(std::function<void()> const& work) const;

  /// Ends the whole job at once. One rank may call it alone.
  [[noreturn]] void abort(int status) const;

  struct Handle;  // defined in comm/mpi.hpp
  explicit World(std::shared_ptr<Handle> handle) : handle_(std::move(handle)) {}
  Handle& handle() const { return *handle_; }

 private:
  void all_gather_bytes(void const* mine, void* all, std::size_t bytes) const;

  std::shared_ptr<Handle> handle_;
};

}  // namespace keel
