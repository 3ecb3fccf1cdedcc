#pragma once

#include <filesystem>

#include "comm/world.hpp"
#include "plan/simulate/machine_profile.hpp"

namespace keel {

/// Collective. Fills in a profile's links. One that this job does not have gets the figures of the
/// next one in: the node's those of the host, the network's those of the node.
void measure_links(MachineProfile& machine, World const& world,
                   std::filesystem::path const& scratch);

}  // namespace keel
