#pragma once

#define KOKKOS_ENABLE_CUDA
// No release has this number, so a real build refuses the plugins of an emulated one.
#define KOKKOS_VERSION 49999
#define KOKKOS_LAMBDA [=]
#define KOKKOS_FUNCTION
#define KOKKOS_INLINE_FUNCTION inline
