#pragma once

#include <vector>

#include "plan/program.hpp"

namespace keel {

/// One for each mesh axis. Where several split one dimension, the outer axis cuts first.
using Placements = std::vector<Placement>;

/// A rank's position in the mesh.
struct MeshCoord {
  std::vector<int> degrees;
  std::vector<int> coordinates;

  MeshCoord moved(int axis, int coordinate) const;
};

/// Coordinate 0 on every axis: no rank has a larger part of any tensor.
MeshCoord first_coord(std::vector<int> const& degrees);

Box box_of(Shape const& whole, Placements const& placements, MeshCoord const& coord);

/// A tensor's part in a box, without data.
TensorRef part_of(TensorType const& whole, Box const& box);

}  // namespace keel
