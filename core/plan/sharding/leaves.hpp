#pragma once

#include <string>
#include <vector>

#include "plan/sharding/mesh_layout.hpp"

// Under train.same_bits a step's examples are dealt into leaves, without regard to the mesh, and a
// rank's micro-batch is one leaf. Every kernel thus sees the same shapes and values on any mesh.
// What is left to keep in order are the sums over leaves (plan/rank/leaf_sums.hpp).
namespace keel {

/// Refuses a layout that would change the bits, and notes what the user should know of the leaves.
void check_leaves(Job const& job, MeshLayout const& mesh_layout, std::vector<std::string>& notes);

/// `reason` follows "since".
[[noreturn]] void refuse_under_same_bits(MeshAxis const& axis, std::string const& reason);

/// The axes whose ranks have different leaves, the outermost first. None without train.same_bits.
std::vector<int> leaf_axes(Job const& job);

}  // namespace keel
