#pragma once

#include <set>
#include <vector>

#include "plan/simulate/simulator.hpp"

namespace keel {

struct CollectiveOrder {
  bool operator()(Collective const& a, Collective const& b) const;
};

/// Keeps one of each collective, without its spans, since many ranks' plans have the same.
using CollectivePool = std::set<Collective, CollectiveOrder>;

struct Event {
  enum class Kind { start, wait, mark };
  Kind kind = Kind::mark;
  int stream = 0;                          // a mesh axis, or their number for the copy stream
  Collective const* collective = nullptr;  // null for a copy
  int ticket = 0;                          // of a start: how many precede it on its stream
  int awaited = -1;                        // of a wait: the event that it waits for
  int carried = -1;                        // or, after the first iteration, this one of the last
  double seconds = 0;                      // of a start: how long the stream is busy
  double compute = 0;                      // the seconds of work since the event before
  double replays = 0;
};

/// All of a plan that other ranks, or its time, depend on. It ends with a mark.
struct Trace {
  std::vector<Event> events;
  Loop loop;                              // in events
  std::vector<int> starts_per_iteration;  // for each stream
};

Trace trace_of(Plan const& plan, Mesh const& mesh, Pace const& pace, CollectivePool& pool);

inline bool is_point_to_point(Collective const& collective) {
  return collective.kind == Collective::Kind::send || collective.kind == Collective::Kind::receive;
}

}  // namespace keel
