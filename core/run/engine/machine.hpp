#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "comm/communicator.hpp"
#include "device/device.hpp"
#include "plan/program.hpp"

namespace keel {

/// Where a span of a plan lies. Throws if it leaves its buffer. An unset span is an empty range.
ArenaRange locate(Plan const& plan, Span span);

/// The GPU memory that is left for a program's arena once the libraries have taken their own. All
/// ranks of `world` must call it.
std::int64_t gpu_memory_for(Program const& program, World const& world,
                            std::vector<int> const& degrees);

/// The arenas and streams that one rank's program runs on.
class Machine {
 public:
  /// All ranks of `world` must call it, and all throw if one cannot have its memory or disk.
  /// The program must outlive it.
  Machine(Program const& program, World const& world, std::vector<int> const& degrees,
          std::filesystem::path const& scratch);

  Device& device() const { return *device_; }
  Communicator& communicator() const { return *communicator_; }

  /// These take the spans that Program names, or parts of them, and are for use between steps.
  void read(Span from, void* to) const;
  void write(Span to, void const* from) const;
  /// A span of the host arena, to read and write in place.
  std::span<std::byte> host(Span span) const;

 private:
  Plan const& plan_;  // any of the program's: they agree on persistent buffers
  std::unique_ptr<Device> device_;
  std::unique_ptr<Communicator> communicator_;
};

}  // namespace keel
