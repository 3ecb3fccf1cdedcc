#pragma once

#include <map>
#include <vector>

#include "plan/design/design.hpp"
#include "plan/step/step_graph.hpp"

namespace keel {

/// For each rank, the lowest one whose plans have the same sizes and communication, so that a job
/// of many ranks takes only a few plans to report on and to verify.
std::vector<int> find_representatives(Design const& design,
                                      std::map<Purpose, std::vector<StepGraph>> const& stages);

}  // namespace keel
