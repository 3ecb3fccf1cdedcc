#pragma once

#include <vector>

#include "plan/mesh.hpp"
#include "plan/program.hpp"

namespace keel {

/// Throws unless every access stays inside its buffer, buffers that are alive together are apart,
/// and no stream touches memory that another may still be using.
void verify_memory(Plan const& plan);

/// Plays all ranks' streams against each other, with no message buffered and every start
/// blocking. Throws if they disagree on a collective or deadlock. Asks for each representative's
/// program once, and keeps none.
void verify_communication(std::vector<int> const& representatives, Mesh const& mesh,
                          std::function<Program(int rank)> const& program_of);

}  // namespace keel
