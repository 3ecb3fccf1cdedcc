#pragma once

#include <keel/layout.hpp>
#include <vector>

namespace keel {

struct TimedSegment {
  Segment segment;
  int start = 0;
  int finish = 0;
};

/// For each stage, when its segments would run if forward took one tick and backward two. It gives
/// all stages one order for their sends and receives.
using Timetable = std::vector<std::vector<TimedSegment>>;

constexpr int longest_segment_ticks = 2;

/// Throws an InputError that says who waits for whom if the order deadlocks.
Timetable make_timetable(std::vector<std::vector<Segment>> const& order, int chunks);

/// The share of all stages' time that is idle.
double idle_share(Timetable const& timetable);

}  // namespace keel
