#pragma once

#include <vector>

#include "plan/mesh.hpp"
#include "plan/plan.hpp"

namespace keel {

/// Throws unless every access stays inside its buffer, buffers that are alive together are apart,
/// and no stream touches memory that another may still be using.
void verify_memory(Plan const& plan);

/// Plays all ranks' streams against each other, with no message buffered. Throws if they disagree
/// on a collective or deadlock. `plans` has an entry for each rank.
void verify_communication(std::vector<Plan const*> const& plans, Mesh const& mesh);

}  // namespace keel
