#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "comm/world.hpp"
#include "plan/simulate/machine_profile.hpp"

namespace keel {

/// Collective. Times the kernels of small training steps, on all ranks at once as in a job, and the
/// links. The disk is that of `scratch`. With less time than `seconds`, it leaves out large models.
MachineProfile calibrate(World const& world, double seconds, std::filesystem::path const& scratch,
                         std::function<void(std::string const&)> const& report);

}  // namespace keel
