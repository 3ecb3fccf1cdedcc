#pragma once

#include <keel/launch.hpp>

namespace keel::kernels {

/// The second half of the kernel `route`: the gates for the choices that its first output holds.
void write_gates(Launch const& launch);

}  // namespace keel::kernels
