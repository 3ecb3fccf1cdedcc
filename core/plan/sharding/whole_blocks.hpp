#pragma once

#include <string>
#include <vector>

#include "plan/sharding/mesh_layout.hpp"

namespace keel {

/// Pins each parameter that has blocks: as its layout would have it, unless that cuts through one.
/// The axis's ranks then each hold all of it, and a note says so.
void keep_blocks_whole(MeshLayout& mesh_layout, Mesh const& mesh,
                       std::vector<ParameterPolicy> const& policies,
                       std::vector<std::string>& notes);

}  // namespace keel
