#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

/// Owners of what the CUDA runtime hands out.
namespace keel::cuda {

/// Throws "cannot <action>: <CUDA's words>".
void check(cudaError_t status, char const* action);

/// The stream that Kokkos runs kernels on.
cudaStream_t kernel_stream();

struct Immovable {
  Immovable() = default;
  Immovable(Immovable const&) = delete;
  Immovable& operator=(Immovable const&) = delete;
};

/// Runs beside the default stream, not in turns with it.
class Stream : Immovable {
 public:
  /// An urgent stream's kernels go before those of others that are waiting for room.
  explicit Stream(bool urgent = false);
  ~Stream() { cudaStreamDestroy(stream_); }
  operator cudaStream_t() const { return stream_; }

 private:
  cudaStream_t stream_ = nullptr;
};

/// A point in a stream. It may be recorded anew as soon as `hold` has returned.
class Event : Immovable {
 public:
  Event();
  ~Event() { cudaEventDestroy(event_); }

  void record(cudaStream_t stream) const;
  /// That stream's later work waits for the point. The host does not.
  void hold(cudaStream_t stream) const;
  bool reached() const;

 private:
  cudaEvent_t event_ = nullptr;
};

/// Zeroed memory on the GPU.
class DeviceMemory : Immovable {
 public:
  DeviceMemory(std::int64_t bytes, cudaStream_t stream);
  ~DeviceMemory();
  std::byte* data() const { return static_cast<std::byte*>(data_); }
  /// Freeing waits for all the GPU's work, which an abandoned collective may never finish.
  void leak() { data_ = nullptr; }

 private:
  void* data_ = nullptr;
};

/// Zeroed host memory that the GPU can copy to and from by itself.
class PinnedMemory : Immovable {
 public:
  explicit PinnedMemory(std::int64_t bytes);
  ~PinnedMemory();
  std::byte* data() const { return static_cast<std::byte*>(data_); }
  void leak() { data_ = nullptr; }

 private:
  void* data_ = nullptr;
};

void enqueue_copy(void* to, void const* from, std::int64_t bytes, cudaStream_t stream);
void synchronize(cudaStream_t stream);
std::int64_t free_memory();

}  // namespace keel::cuda
