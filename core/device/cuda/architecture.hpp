#pragma once

#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include <stdexcept>

namespace keel::cuda {

/// Throws unless the GPU runs code for an architecture, such as 90. Kokkos would abort instead.
inline void require_architecture(cudaDeviceProp const& gpu, int built_for) {
  if (gpu.major == built_for / 10 && gpu.minor >= built_for % 10) return;
  int const own = 10 * gpu.major + gpu.minor;
  throw std::runtime_error(
      fmt::format("this build is for sm_{}, but the {} is sm_{}: {}.", built_for, gpu.name, own,
                  gpu.major < 8 ? "Keel needs Ampere (sm_80) or later"
                                : fmt::format("build with tools/build --cuda --gpu sm_{}", own)));
}

}  // namespace keel::cuda
