#pragma once

#include "plan/step/passes.hpp"

namespace keel {

/// The variant of a node's kernel that suits a rank's shapes, as `narrow` leaves them.
KernelChoice choice_of(StepNode const& node, ShardedJob const& sharded, MeshCoord const& coord,
                       std::function<void(TensorType&)> const& narrow);

}  // namespace keel
