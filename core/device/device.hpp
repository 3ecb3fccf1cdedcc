#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <keel/launch.hpp>
#include <memory>

namespace keel {

/// Some bytes of an arena.
struct ArenaRange {
  Space space = Space::device;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;

  /// Throws unless the part lies inside.
  ArenaRange part(std::int64_t first, std::int64_t length) const;
};

/// Whether KEEL_STRICT is set to anything but 0.
bool strict_by_default();

struct DeviceOptions {
  std::int64_t device_bytes = 0;
  std::int64_t host_bytes = 0;
  std::int64_t disk_bytes = 0;
  /// The folder of the disk arena. It is made only if there are disk bytes.
  std::filesystem::path scratch = {};
  /// Host memory for copies that cannot go directly, such as from a GPU to the disk.
  ArenaRange staging = {Space::host, 0, 0};
  /// Makes a CPU as unforgiving as a GPU: host code that touches the device arena outside a kernel
  /// crashes, and copies and collectives on other streams are held back until their wait.
  bool strict = strict_by_default();
};

/// Counts the work of one stream, from 1.
using Ticket = std::int64_t;

/// One rank's arenas, which start as zeros, and its compute and copy streams.
class Device {
 public:
  virtual ~Device() = default;

  /// Where a kernel finds device or host memory. Host code may follow only the latter.
  virtual std::byte* address(ArenaRange range) const = 0;
  /// Where a collective finds it.
  virtual std::byte* transfer_address(ArenaRange range) const { return address(range); }
  virtual bool strict() const { return false; }
  /// Never frees the device arena, because an abandoned collective may still reach it.
  virtual void abandon() {}

  /// Sets launch.space and runs the kernel on the compute stream.
  virtual void launch(Kernel const& kernel, Launch& launch) = 0;
  /// Copies on the compute stream.
  virtual void copy(ArenaRange to, ArenaRange from) = 0;
  /// Copies on the copy stream, after all the compute work so far.
  virtual Ticket start_copy(ArenaRange to, ArenaRange from) = 0;
  /// Later compute work waits for that copy. Each ticket is waited for once.
  virtual void wait(Ticket ticket) = 0;
  /// Whether a copy that has not been waited for is over.
  virtual bool finished(Ticket ticket) = 0;
  /// Returns when the compute stream is idle.
  virtual void synchronize() = 0;

  /// The host's way to any space. Both follow the compute work so far, and return when done.
  virtual void read(ArenaRange from, void* to) = 0;
  virtual void write(ArenaRange to, void const* from) = 0;
};

/// This build's device. It needs a Runtime. Too little memory or disk is an error with the figures.
std::unique_ptr<Device> make_device(DeviceOptions const& options);

/// Free bytes on this rank's GPU; on a CPU build, available_host_memory(), shared with the host.
std::int64_t available_device_memory();

}  // namespace keel
