#pragma once

#include <vector>

#include "plan/program.hpp"

namespace keel {

/// One for each mesh axis. Where several split one dimension, the outer axis cuts first.
using Placements = std::vector<Placement>;

/// A rank's position in the mesh.
struct Seat {
  std::vector<int> degrees;
  std::vector<int> coordinates;

  Seat moved(int axis, int coordinate) const;
};

/// Coordinate 0 on every axis: no rank has a larger part of any tensor.
Seat first_seat(std::vector<int> const& degrees);

Window window_of(Shape const& whole, Placements const& placements, Seat const& seat);

/// A tensor's part in a window, without data.
TensorRef part_of(TensorType const& whole, Window const& window);

}  // namespace keel
