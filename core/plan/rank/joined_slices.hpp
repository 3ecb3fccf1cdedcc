#pragma once

#include <vector>

#include "plan/rank/storage.hpp"

// A GPU spends longer launching a kernel on a bias than running it, so neighbours in a bucket go
// together there.
namespace keel {

/// A bucket's slices. Neighbours that one call can update are joined, under the first one's name.
std::vector<Slice> slices_to_update(BucketMemory const& memory, Design const& design);

/// The gradients that this rank owns, with neighbours joined likewise.
std::vector<Piece> gradients_to_measure(Program const& program, Target const& target);

}  // namespace keel
