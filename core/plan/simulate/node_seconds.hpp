#pragma once

#include "plan/design/design.hpp"
#include "plan/step/step_graph.hpp"

namespace keel {

/// What each node takes on a stage's first rank if nothing overlaps with it. `machine` names a
/// profile, as an option of a spec.
std::vector<double> node_seconds(std::vector<StepNode const*> const& nodes, StepGraph const& step,
                                 Design const& design, Value const& machine);

}  // namespace keel
