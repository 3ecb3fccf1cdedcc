#include <cstring>
#include <stdexcept>

#include "device/backend.hpp"
#include "device/copy_queue.hpp"
#include "device/device.hpp"
#include "device/disk_arena.hpp"
#include "device/host.hpp"
#include "device/mapping.hpp"

namespace keel {
namespace {

/// The compute stream is the calling thread, and the device arena is ordinary memory.
class CpuDevice : public Device {
 public:
  explicit CpuDevice(DeviceOptions const& options)
      : options_(options),
        disk_(options.scratch, options.disk_bytes),
        device_(options.device_bytes, options.strict),
        host_(options.host_bytes),
        copies_([this](CopyJob const& job) { transfer(job.to, job.from); }, options.strict) {}

  std::byte* address(ArenaRange range) const override {
    return within(range, device_.guarded_data());
  }
  std::byte* transfer_address(ArenaRange range) const override {
    return within(range, device_.data());
  }
  bool strict() const override { return options_.strict; }
  void abandon() override { device_.leak(); }

  void launch(Kernel const& kernel, Launch& launch) override {
    launch.space = execution_space(launch.on_host);
    if (!options_.strict || launch.on_host) return kernel(launch);
    device_.open();
    try {
      kernel(launch);
    } catch (...) {
      device_.close();
      throw;
    }
    device_.close();
  }

  void copy(ArenaRange to, ArenaRange from) override { transfer(to, from); }
  Ticket start_copy(ArenaRange to, ArenaRange from) override { return copies_.push({to, from}); }
  void wait(Ticket ticket) override { copies_.wait(ticket); }
  bool finished(Ticket ticket) override { return copies_.finished(ticket); }
  void synchronize() override {}

  void read(ArenaRange from, void* to) override { load(from, to); }
  void write(ArenaRange to, void const* from) override { store(to, from); }

 private:
  std::byte* within(ArenaRange range, std::byte* device) const {
    if (range.space == Space::disk) throw std::logic_error("the disk arena has no addresses");
    bool const on_host = range.space == Space::host;
    ArenaRange const arena{range.space, 0, on_host ? options_.host_bytes : options_.device_bytes};
    return (on_host ? host_.data() : device) + arena.part(range.offset, range.bytes).offset;
  }

  void load(ArenaRange from, void* to) const {
    if (from.bytes == 0) return;
    if (from.space == Space::disk) return disk_.read(from, to);
    std::memmove(to, within(from, device_.data()), from.bytes);
  }

  void store(ArenaRange to, void const* from) const {
    if (to.bytes == 0) return;
    if (to.space == Space::disk) return disk_.write(to, from);
    std::memmove(within(to, device_.data()), from, to.bytes);
  }

  void transfer(ArenaRange to, ArenaRange from) const {
    if (to.bytes != from.bytes) throw std::logic_error("a copy between regions of different sizes");
    if (from.space != Space::disk) return store(to, within(from, device_.data()));
    if (to.space != Space::disk) return load(from, within(to, device_.data()));
    disk_.copy(to, from);
  }

  DeviceOptions options_;
  DiskArena disk_;
  Mapping device_;
  Mapping host_;
  CopyQueue copies_;  // last, so that its thread ends before the arenas do
};

}  // namespace

std::unique_ptr<Device> make_device(DeviceOptions const& options) {
  return std::make_unique<CpuDevice>(options);
}

std::int64_t available_device_memory() { return available_host_memory(); }

Target built_target() { return {}; }

Gpu choose_gpu(HostShare const& /*share*/) { return {}; }

}  // namespace keel
