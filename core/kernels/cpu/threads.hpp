#pragma once

#include <cstdint>
#include <functional>
#include <keel/launch.hpp>
#include <span>

namespace keel::cpu {

/// Units of work in a line, handed out in runs.
struct Work {
  std::int64_t units = 0;
  std::int64_t longest_run = 1;
  std::int64_t period = 1;  // no run crosses a multiple of this
};

/// What one thread keeps from one run to the next.
struct Worker {
  float* scratch = nullptr;
  std::int64_t packed = -1;  // the body's own note of what its scratch holds
};

/// The host's threads, each with its own part of a kernel's scratch.
class Workers {
 public:
  using Body = std::function<void(std::int64_t first, std::int64_t last, Worker& worker)>;

  /// As many as there are threads, as have `floats` each, and as `most`.
  Workers(Launch const& launch, std::span<std::byte> scratch, std::int64_t floats,
          std::int64_t most);

  std::int64_t size() const { return size_; }

  /// Threads work in pairs, from both ends of a stretch until they meet, so that one on a slower
  /// or shared core holds nobody up. The bits of a unit must not depend on its run.
  void run(char const* label, Work const& work, Body const& body) const;

 private:
  Launch const& launch_;
  float* scratch_;
  std::int64_t floats_;
  std::int64_t size_;
};

}  // namespace keel::cpu
