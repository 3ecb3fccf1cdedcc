#pragma once

#include "plan/design/design.hpp"
#include "plan/step/step_graph.hpp"

namespace keel {

/// Leaves in `notes` why a job that asks for packing does not get it.
Design make_design(Job job, std::vector<std::string>& notes);

/// Everything that shapes the arithmetic. The passes after it only clone, copy and place.
std::vector<StepGraph> make_stages(Design const& design, Purpose purpose);

}  // namespace keel
