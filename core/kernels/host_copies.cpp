#include "kernels/host_copies.hpp"

#include <keel/kernel.hpp>

namespace keel {
namespace {

template <class To, class From>
void copy(Launch const& launch, void* to, void const* from, std::int64_t bytes) {
  if (bytes == 0) return;
  using Unmanaged = Kokkos::MemoryUnmanaged;
  Kokkos::deep_copy(
      device_space(launch), Kokkos::View<char*, To, Unmanaged>(static_cast<char*>(to), bytes),
      Kokkos::View<char const*, From, Unmanaged>(static_cast<char const*>(from), bytes));
  device_space(launch).fence();
}

}  // namespace

void copy_to_host(Launch const& launch, void* host, void const* device, std::int64_t bytes) {
  copy<Kokkos::HostSpace, DeviceSpace>(launch, host, device, bytes);
}

void copy_from_host(Launch const& launch, void* device, void const* host, std::int64_t bytes) {
  copy<DeviceSpace, Kokkos::HostSpace>(launch, device, host, bytes);
}

}  // namespace keel
