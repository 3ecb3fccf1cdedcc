#pragma once

#include "device/device.hpp"

namespace keel::cuda {

/// Arenas on the current GPU, in pinned host memory and on disk.
std::unique_ptr<Device> make_gpu_device(DeviceOptions const& options);

}  // namespace keel::cuda
