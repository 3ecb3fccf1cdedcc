#include <sys/mman.h>

#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "doubles.hpp"

namespace {

struct Queue {
  std::deque<keel::doubles::Work> work;
  long enqueued = 0;

  /// Says whether the first `count` pieces of work have finished.
  bool run_until(long count) {
    while (enqueued - std::ssize(work) < count) {
      if (!work.front()()) return false;
      work.pop_front();
    }
    return true;
  }
};

struct Gpu {
  using Blocks = std::map<char const*, std::size_t>;

  std::recursive_mutex mutex;
  std::shared_ptr<Queue> default_queue = std::make_shared<Queue>();
  Blocks memory;
  Blocks pinned;
  int synchronizations = 0;
};

Gpu& gpu() {
  static Gpu instance;
  return instance;
}

std::span<char const> block_around(Gpu::Blocks const& blocks, void const* memory) {
  std::lock_guard const lock(gpu().mutex);
  auto block = blocks.upper_bound(static_cast<char const*>(memory));
  if (block == blocks.begin()) return {};
  --block;
  if (memory >= block->first + block->second) return {};
  return {block->first, block->second};
}

bool holds(Gpu::Blocks const& blocks, void const* memory, std::size_t bytes) {
  auto const block = block_around(blocks, memory);
  return bytes == 0 || (!block.empty() &&
                        static_cast<char const*>(memory) + bytes <= block.data() + block.size());
}

cudaError_t allocate(Gpu::Blocks& blocks, void** memory, std::size_t bytes) {
  auto const& controls = keel::doubles::gpu_controls();
  if (bytes > controls.capacity) return cudaErrorMemoryAllocation;
  *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (*memory == MAP_FAILED) return cudaErrorMemoryAllocation;
  if (!controls.dry) std::memset(*memory, 0xff, bytes);
  std::lock_guard const lock(gpu().mutex);
  blocks[static_cast<char const*>(*memory)] = bytes;
  return cudaSuccess;
}

cudaError_t release(Gpu::Blocks& blocks, void* memory) {
  std::lock_guard const lock(gpu().mutex);
  gpu().default_queue->run_until(gpu().default_queue->enqueued);
  munmap(memory, blocks.extract(static_cast<char const*>(memory)).mapped());
  return cudaSuccess;
}

}  // namespace

struct CUstream_st {
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
};

struct CUevent_st {
  std::shared_ptr<Queue> queue;
  long count = 0;

  bool reach() const { return queue == nullptr || queue->run_until(count); }
};

namespace {

std::shared_ptr<Queue> const& queue_of(cudaStream_t stream) {
  return stream == nullptr ? gpu().default_queue : stream->queue;
}

}  // namespace

namespace keel::doubles {

GpuControls& gpu_controls() {
  static GpuControls controls;
  return controls;
}

void enqueue(cudaStream_t stream, Work work) {
  std::lock_guard const lock(gpu().mutex);
  ++gpu_controls().enqueued;
  if (gpu_controls().dry) return;
  queue_of(stream)->work.push_back(std::move(work));
  ++queue_of(stream)->enqueued;
}

bool is_device_memory(void const* memory, std::size_t bytes) {
  return holds(gpu().memory, memory, bytes);
}
std::span<char const> allocation_around(void const* memory) {
  return block_around(gpu().memory, memory);
}
bool is_pinned(void const* memory) { return holds(gpu().pinned, memory, 1); }
int synchronizations() { return gpu().synchronizations; }

}  // namespace keel::doubles

char const* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "another error";
}
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaSetDevice(int /*device*/) { return cudaSuccess; }

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  auto const& controls = keel::doubles::gpu_controls();
  *properties = {"Emulated GPU", controls.major, controls.minor};
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  return allocate(gpu().memory, memory, bytes);
}
cudaError_t cudaFree(void* memory) { return release(gpu().memory, memory); }
cudaError_t cudaHostAlloc(void** memory, std::size_t bytes, unsigned /*flags*/) {
  return allocate(gpu().pinned, memory, bytes);
}
cudaError_t cudaFreeHost(void* memory) { return release(gpu().pinned, memory); }

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *free = *total = keel::doubles::gpu_controls().capacity;
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t stream) {
  keel::doubles::enqueue(stream, [=] { return std::memset(memory, value, bytes) != nullptr; });
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, void const* from, std::size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  keel::doubles::enqueue(stream, [=] { return std::memcpy(to, from, bytes) != nullptr; });
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -1;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/,
                                         int /*priority*/) {
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  std::unique_lock lock(gpu().mutex);
  ++gpu().synchronizations;
  for (long const count = queue_of(stream)->enqueued; !queue_of(stream)->run_until(count);) {
    lock.unlock();
    std::this_thread::yield();
    lock.lock();
  }
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  std::lock_guard const lock(gpu().mutex);
  keel::doubles::enqueue(stream, [point = *event] { return point.reach(); });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  std::lock_guard const lock(gpu().mutex);
  *event = {queue_of(stream), queue_of(stream)->enqueued};
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  std::lock_guard const lock(gpu().mutex);
  return event->reach() ? cudaSuccess : cudaErrorNotReady;
}
