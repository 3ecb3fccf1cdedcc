#include "device/cuda/gpu_device.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <stdexcept>

#include "device/copy_queue.hpp"
#include "device/cuda/handles.hpp"
#include "device/disk_arena.hpp"
#include "device/runtime.hpp"

namespace keel::cuda {
namespace {

/// A thread feeds the copy stream, because a copy that involves the disk keeps its issuer busy.
class GpuDevice : public Device {
 public:
  explicit GpuDevice(DeviceOptions const& options)
      : options_(options),
        disk_(options.scratch, options.disk_bytes),
        device_(options.device_bytes, compute_),
        host_(options.host_bytes),
        copies_([this](CopyJob const& job) { feed_copy_stream(job); }) {
    check(cudaGetDevice(&gpu_), "find the current GPU");
  }

  std::byte* address(ArenaRange range) const override {
    if (range.space == Space::disk) throw std::logic_error("the disk arena has no addresses");
    bool const on_host = range.space == Space::host;
    ArenaRange const arena{range.space, 0, on_host ? options_.host_bytes : options_.device_bytes};
    return (on_host ? host_.data() : device_.data()) + arena.part(range.offset, range.bytes).offset;
  }

  void abandon() override {
    device_.leak();
    host_.leak();
  }

  void launch(Kernel const& kernel, Launch& launch) override {
    launch.space = execution_space(launch.on_host);
    if (launch.on_host) synchronize();
    kernel(launch);
    check(cudaGetLastError(), "launch a kernel");
  }

  void copy(ArenaRange to, ArenaRange from) override { transfer(to, from, compute_, 0); }

  Ticket start_copy(ArenaRange to, ArenaRange from) override {
    if (unwaited_ == 0) first_ticket_ = last_ticket_ + 1;
    auto const index = static_cast<std::size_t>(last_ticket_ + 1 - first_ticket_);
    if (index == brackets_.size()) brackets_.emplace_back();
    brackets_[index].before.record(compute_);
    ++unwaited_;
    return last_ticket_ = copies_.push({to, from, &brackets_[index]});
  }

  void wait(Ticket ticket) override {
    copies_.wait(ticket);
    brackets_.at(ticket - first_ticket_).after.hold(compute_);
    --unwaited_;
  }

  bool finished(Ticket ticket) override {
    if (ticket < first_ticket_) return true;
    return copies_.finished(ticket) && brackets_.at(ticket - first_ticket_).after.reached();
  }

  void synchronize() override { cuda::synchronize(compute_); }

  void read(ArenaRange from, void* to) override {
    if (from.space == Space::device) enqueue_copy(to, address(from), from.bytes, compute_);
    synchronize();
    if (from.space == Space::host && from.bytes > 0) std::memmove(to, address(from), from.bytes);
    if (from.space == Space::disk) disk_.read(from, to);
  }

  void write(ArenaRange to, void const* from) override {
    if (to.space == Space::device) enqueue_copy(address(to), from, to.bytes, compute_);
    synchronize();
    if (to.space == Space::host && to.bytes > 0) std::memmove(address(to), from, to.bytes);
    if (to.space == Space::disk) disk_.write(to, from);
  }

 private:
  /// Where one copy may begin on the compute stream, and where it ends on its own.
  struct Bracket {
    Event before;
    Event after;
  };

  void feed_copy_stream(CopyJob const& job) {
    check(cudaSetDevice(gpu_), "use the GPU from the copy thread");
    auto const& bracket = *static_cast<Bracket const*>(job.context);
    bracket.before.hold(copy_stream_);
    transfer(job.to, job.from, copy_stream_, 1);
    bracket.after.record(copy_stream_);
  }

  /// The two streams each have half of the staging memory.
  void transfer(ArenaRange to, ArenaRange from, cudaStream_t stream, int half) {
    if (to.bytes != from.bytes) throw std::logic_error("a copy between regions of different sizes");
    if (to.bytes == 0) return;
    bool const uses_disk = to.space == Space::disk || from.space == Space::disk;
    if (to.space == Space::device || from.space == Space::device) {
      if (!uses_disk) return enqueue_copy(address(to), address(from), to.bytes, stream);
      auto const room = options_.staging.bytes / 2;
      return stage(to, from, stream, options_.staging.part(half * room, room));
    }
    cuda::synchronize(stream);
    if (!uses_disk) {
      std::memmove(address(to), address(from), to.bytes);
    } else if (to.space == Space::host) {
      disk_.read(from, address(to));
    } else if (from.space == Space::host) {
      disk_.write(to, address(from));
    } else {
      disk_.copy(to, from);
    }
  }

  void stage(ArenaRange to, ArenaRange from, cudaStream_t stream, ArenaRange staging) {
    if (staging.bytes == 0)
      throw std::logic_error("a copy between GPU and disk has no staging memory");
    std::byte* const buffer = address(staging);
    // Until the stream gets here, the other one may still be writing that part of the file.
    cuda::synchronize(stream);
    for (std::int64_t done = 0; done < to.bytes; done += staging.bytes) {
      auto const bytes = std::min(staging.bytes, to.bytes - done);
      if (from.space == Space::disk) {
        disk_.read(from.part(done, bytes), buffer);
        enqueue_copy(address(to.part(done, bytes)), buffer, bytes, stream);
        cuda::synchronize(stream);
      } else {
        enqueue_copy(buffer, address(from.part(done, bytes)), bytes, stream);
        cuda::synchronize(stream);
        disk_.write(to.part(done, bytes), buffer);
      }
    }
  }

  DeviceOptions options_;
  int gpu_ = 0;
  cudaStream_t compute_ = kernel_stream();
  DiskArena disk_;
  DeviceMemory device_;
  PinnedMemory host_;
  Stream copy_stream_;
  std::deque<Bracket> brackets_;  // from first_ticket_ on; reused whenever all have been waited for
  Ticket first_ticket_ = 1;
  Ticket last_ticket_ = 0;
  int unwaited_ = 0;
  CopyQueue copies_;  // last, so that its thread ends first
};

}  // namespace

std::unique_ptr<Device> make_gpu_device(DeviceOptions const& options) {
  return std::make_unique<GpuDevice>(options);
}

}  // namespace keel::cuda
