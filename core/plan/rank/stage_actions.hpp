#pragma once

#include <vector>

#include "plan/sharding/sharded_job.hpp"
#include "plan/step/step_graph.hpp"

namespace keel {

/// One entry of a stage's list of actions.
struct StageAction {
  enum class Kind {
    run,    // a segment
    post,   // a transfer's send or receive
    await,  // the oldest send that is not yet waited for
  };
  Kind kind = Kind::run;
  Segment segment;  // of a message: the one that made it
  int transfer = -1;
};

/// A stage's segments and messages, in the order of the schedule. All stages post their messages
/// in that order, so that none can wait in a ring.
std::vector<StageAction> stage_actions(StepGraph const& step, MeshLayout const& mesh_layout,
                                       PipelineSchedule const& schedule, int stage,
                                       bool with_backward);

/// Items [begin, begin + length) come `count` times in a row, with micro-batches `stride` apart.
struct Repeat {
  int begin = 0;
  int length = 0;
  int count = 0;
  int stride = 0;
};

/// Ways to make a loop of a stage's steady state, the shortest first. An iteration spans all the
/// micro-batches that are in flight at once, so that each of them has memory of its own.
std::vector<Repeat> find_repeats(std::vector<StageAction> const& actions, int stages);

}  // namespace keel
