#include "device/cuda/handles.hpp"

#include <fmt/core.h>

#include <cstring>
#include <stdexcept>

#include "base/units.hpp"
#include "device/backend.hpp"
#include "device/host.hpp"

namespace keel::cuda {

void check(cudaError_t status, char const* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next kernel would be blamed for it
  throw std::runtime_error(fmt::format("cannot {}: {}", action, cudaGetErrorString(status)));
}

cudaStream_t kernel_stream() { return static_cast<cudaStream_t>(compute_stream()); }

Stream::Stream(bool urgent) {
  int least = 0;
  int greatest = 0;
  check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "read the GPU's stream priorities");
  check(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, urgent ? greatest : least),
        "create a CUDA stream");
}

Event::Event() {
  check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "create a CUDA event");
}

void Event::record(cudaStream_t stream) const {
  check(cudaEventRecord(event_, stream), "record a CUDA event");
}

void Event::hold(cudaStream_t stream) const {
  check(cudaStreamWaitEvent(stream, event_, 0), "order two CUDA streams");
}

bool Event::reached() const {
  cudaError_t const status = cudaEventQuery(event_);
  if (status == cudaErrorNotReady) {
    cudaGetLastError();
    return false;
  }
  check(status, "finish the GPU's work");
  return true;
}

DeviceMemory::DeviceMemory(std::int64_t bytes, cudaStream_t stream) {
  if (bytes == 0) return;
  cudaError_t const status = cudaMalloc(&data_, bytes);
  if (status != cudaSuccess) {
    check(status, fmt::format("allocate {} on the GPU, which has {} free", format_bytes(bytes),
                              format_bytes(free_memory()))
                      .c_str());
  }
  check(cudaMemsetAsync(data_, 0, bytes, stream), "clear GPU memory");
}

DeviceMemory::~DeviceMemory() {
  if (data_ != nullptr) cudaFree(data_);
}

PinnedMemory::PinnedMemory(std::int64_t bytes) {
  if (bytes == 0) return;
  require_host_memory(bytes);
  check(cudaHostAlloc(&data_, bytes, cudaHostAllocDefault),
        fmt::format("pin {} of host memory", format_bytes(bytes)).c_str());
  std::memset(data_, 0, bytes);
}

PinnedMemory::~PinnedMemory() {
  if (data_ != nullptr) cudaFreeHost(data_);
}

void enqueue_copy(void* to, void const* from, std::int64_t bytes, cudaStream_t stream) {
  if (bytes == 0 || to == from) return;
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copy GPU memory");
}

void synchronize(cudaStream_t stream) {
  check(cudaStreamSynchronize(stream), "finish the GPU's work");
}

std::int64_t free_memory() {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "read the GPU's free memory");
  return static_cast<std::int64_t>(free);
}

}  // namespace keel::cuda
