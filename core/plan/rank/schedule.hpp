#pragma once

#include "plan/design/timetable.hpp"
#include "plan/rank/storage.hpp"
#include "plan/step/step_graph.hpp"

namespace keel {

struct Scheduled {
  Plan plan;
  int update_begins = 0;
};

/// One rank's instructions for a step: the gathering of weights, its stage's segments in the
/// timetable's order, the reductions and, in training, the update. They are written out in full.
Scheduled schedule(StepGraph const& step, Design const& design, Timetable const& timetable,
                   Storage const& storage, Purpose purpose);

/// The same, allocated, and with the steady state as a loop if there is one.
Scheduled schedule_and_allocate(StepGraph const& step, Design const& design,
                                Timetable const& timetable, Storage const& storage,
                                Purpose purpose);

}  // namespace keel
