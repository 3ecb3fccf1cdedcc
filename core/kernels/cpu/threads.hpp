#pragma once

#include <cstdint>
#include <functional>
#include <keel/launch.hpp>
#include <span>

namespace keel::cpu {

/// The host's threads, each with its own part of a kernel's scratch.
class Workers {
 public:
  /// As many as there are threads, and as have `floats` each.
  Workers(Launch const& launch, std::span<std::byte> scratch, std::int64_t floats);

  std::int64_t size() const { return size_; }

  /// Gives each worker an even run of tasks. One task runs on the calling thread.
  void run(char const* label, std::int64_t tasks,
           std::function<void(std::int64_t task, float* scratch)> const& body) const;

 private:
  Launch const& launch_;
  float* scratch_;
  std::int64_t floats_;
  std::int64_t size_;
};

}  // namespace keel::cpu
