#pragma once

#include <string>

#include "device/runtime.hpp"

namespace keel {

/// The GPU of one rank. A CPU build has none.
struct Gpu {
  int index = -1;
  std::string name;
};

/// What this build is for, but for its threads.
Target built_target();

Gpu choose_gpu(HostShare const& share);

/// The stream of execution_space(false): a cudaStream_t on a CUDA build, else null.
void* compute_stream();

}  // namespace keel
