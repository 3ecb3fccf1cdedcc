#pragma once

#include <vector>

#include "plan/design/design.hpp"
#include "plan/step/step_graph.hpp"

namespace keel {

/// One entry of a stage's agenda.
struct AgendaItem {
  enum class Kind {
    run,    // a segment
    post,   // a transfer's send or receive
    await,  // the oldest send that is not yet waited for
  };
  Kind kind = Kind::run;
  Segment segment;  // of a message: the one that made it
  int transfer = -1;
};

/// A stage's segments and messages, in the order of the timetable. All stages post their messages
/// in that order, so that none can wait in a ring.
std::vector<AgendaItem> make_agenda(StepGraph const& step, Arrangement const& arrangement,
                                    Timetable const& timetable, int stage, bool with_backward);

/// Items [begin, begin + length) come `count` times in a row, with micro-batches `stride` apart.
struct Repeat {
  int begin = 0;
  int length = 0;
  int count = 0;
  int stride = 0;
};

/// Ways to make a loop of an agenda's steady state, the shortest first. A round spans all the
/// micro-batches that are in flight at once, so that each of them has memory of its own.
std::vector<Repeat> find_repeats(std::vector<AgendaItem> const& agenda, int stages);

}  // namespace keel
