#include "device/backend.hpp"

#include <fmt/core.h>

#include <stdexcept>

#include "device/cuda/architecture.hpp"
#include "device/cuda/gpu_device.hpp"
#include "device/cuda/handles.hpp"
#include "kernels/cuda/attention_library.hpp"

namespace keel {

Target built_target() {
  return {.kind = Target::Kind::cuda,
          .architecture = KEEL_GPU_ARCHITECTURE,
          .cudnn = cuda::cudnn_version()};
}

Gpu choose_gpu(HostShare const& share) {
  int count = 0;
  cudaError_t const status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0) {
    throw std::runtime_error(fmt::format(
        "this is a CUDA build, and it finds no GPU ({}). Run it on a GPU, or use the CPU build.",
        cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status)));
  }
  // A launcher that binds GPUs shows each rank only its own.
  if (count > 1 && share.local_ranks > count) {
    throw std::runtime_error(
        fmt::format("{} ranks run on a host with {} GPUs. Start one rank for each GPU.",
                    share.local_ranks, count));
  }
  int const index = share.local_rank % count;
  cudaDeviceProp properties{};
  cuda::check(cudaGetDeviceProperties(&properties, index), "read the GPU's properties");
  cuda::require_architecture(properties, KEEL_GPU_ARCHITECTURE);
  cuda::check(cudaSetDevice(index), "use the GPU");
  return {index, properties.name};
}

std::unique_ptr<Device> make_device(DeviceOptions const& options) {
  return cuda::make_gpu_device(options);
}

std::int64_t available_device_memory() { return cuda::free_memory(); }

}  // namespace keel
