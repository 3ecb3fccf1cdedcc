#pragma once

#include "plan/design/timetable.hpp"
#include "plan/rank/storage.hpp"
#include "plan/step/step_graph.hpp"

namespace keel {

struct Scheduled {
  Plan plan;  // not yet allocated
  int update_begins = 0;
};

/// One rank's instructions for a step: the gathering of weights, its stage's segments in the
/// timetable's order, the reductions and, in training, the update.
Scheduled schedule(StepGraph const& step, Design const& design, Timetable const& timetable,
                   Storage const& storage, Purpose purpose);

}  // namespace keel
