#pragma once

#include <functional>
#include <keel/layout.hpp>
#include <string>
#include <vector>

namespace keel {

/// Whether a segment runs the nodes of a phase.
bool runs(Segment const& segment, Phase phase);

/// "forward", "backward", "input-gradient" or "weight-gradient".
std::string pass_name(Segment const& segment);

struct TimedSegment {
  Segment segment;
  double start = 0;
  double finish = 0;
};

/// For each stage, when its segments would run if messages took no time.
using PipelineSchedule = std::vector<std::vector<TimedSegment>>;

/// What one phase of a chunk takes.
using PhaseCost = std::function<double(int chunk, Phase)>;

/// Without costs each phase takes one tick. That schedule gives all stages one order for their
/// sends and receives, which repeats as soon as the segments' order does.
/// Throws an InputError that says who waits for whom if the order deadlocks.
PipelineSchedule time_segments(std::vector<std::vector<Segment>> const& order, int chunks,
                               PhaseCost const& cost = {});

constexpr int longest_segment_ticks = 2;

}  // namespace keel
