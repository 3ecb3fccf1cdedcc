#pragma once

#include <cstdint>
#include <filesystem>

#include "device/device.hpp"

namespace keel {

/// A file of zeros with all its blocks reserved. It has no name, so even a killed job leaves
/// nothing behind. Threads may use different parts at once.
class DiskArena {
 public:
  DiskArena(std::filesystem::path folder, std::int64_t bytes);
  ~DiskArena();
  DiskArena(DiskArena const&) = delete;
  DiskArena& operator=(DiskArena const&) = delete;

  void read(ArenaRange from, void* to) const;
  void write(ArenaRange to, void const* from) const;
  void copy(ArenaRange to, ArenaRange from) const;

 private:
  void reserve();
  [[noreturn]] void fail(char const* action, std::string const& cause) const;

  std::filesystem::path folder_;
  ArenaRange whole_;
  int file_ = -1;
};

}  // namespace keel
