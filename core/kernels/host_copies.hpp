#pragma once

#include <cstdint>
#include <keel/launch.hpp>

// Copies between the host and a kernel's operands. On a GPU the host waits for all work before
// them, so a kernel should do without.
namespace keel {

void copy_to_host(Launch const& launch, void* host, void const* device, std::int64_t bytes);
void copy_from_host(Launch const& launch, void* device, void const* host, std::int64_t bytes);

}  // namespace keel
