#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <span>

/// What tests can see of, and do to, the stand-ins for NVIDIA's libraries.
namespace keel::doubles {

/// Work on a stream. It is called until it says that it has finished, and only once the host waits
/// for something that depends on it: as late as a GPU may, so that a missing wait shows.
using Work = std::function<bool()>;
void enqueue(cudaStream_t stream, Work work);

bool is_device_memory(void const* memory, std::size_t bytes);
/// The block of device memory that holds this address, or an empty one.
std::span<char const> allocation_around(void const* memory);
bool is_pinned(void const* memory);
/// How often the host has waited for a stream.
int synchronizations();

struct GpuControls {
  int major = 9, minor = 0;  // the compute capability
  std::size_t capacity = std::size_t{1} << 30;
  /// If set, streams drop their work, and new memory is left untouched.
  bool dry = false;
  int enqueued = 0;  // pieces of work, on any stream
};
GpuControls& gpu_controls();

struct NcclControls {
  int communicators = 0;  // alive
  int aborted = 0;
  int version = 22809;
  int connections = 0;  // to or from a peer, each made by the first send or receive
  bool network_down = false;
  std::function<void()> on_joining;
};
NcclControls& nccl();

struct CublasControls {
  int products = 0;
  double flops = 0;
  double misaligned_flops = 0;  // in products whose rows are not 16-byte multiples in 16 bits
  bool last_was_tf32 = false;
  std::size_t last_workspace_bytes = 0;
  bool wrong_results = false;
};
CublasControls& cublas();

}  // namespace keel::doubles
