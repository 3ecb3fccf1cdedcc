#include "plan/sharding/pipeline_schedule.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>

namespace keel {
namespace {

constexpr std::array phases{Phase::forward, Phase::input_gradient, Phase::weight_gradient};

std::optional<Segment> predecessor(Segment const& segment, int chunks) {
  if (!segment.backward) {
    if (segment.chunk == 0) return std::nullopt;
    return Segment{segment.chunk - 1, segment.micro_batch, false};
  }
  if (segment.half == Phase::weight_gradient)
    return Segment{segment.chunk, segment.micro_batch, true, Phase::input_gradient};
  if (segment.chunk == chunks - 1) return Segment{segment.chunk, segment.micro_batch, false};
  return Segment{segment.chunk + 1, segment.micro_batch, true};
}

std::string describe(Segment const& segment) {
  return fmt::format("the {} pass of chunk {} on micro-batch {}", pass_name(segment), segment.chunk,
                     segment.micro_batch);
}

}  // namespace

bool runs(Segment const& segment, Phase phase) {
  if (!segment.backward) return phase == Phase::forward;
  return phase != Phase::forward && segment.half.value_or(phase) == phase;
}

std::string pass_name(Segment const& segment) {
  if (!segment.backward) return "forward";
  if (!segment.half) return "backward";
  return segment.half == Phase::input_gradient ? "input-gradient" : "weight-gradient";
}

PipelineSchedule time_segments(std::vector<std::vector<Segment>> const& order, int chunks,
                               PhaseCost const& cost) {
  std::size_t micro_batches = 0;
  for (auto const& stage : order) {
    for (auto const& segment : stage)
      micro_batches = std::max<std::size_t>(micro_batches, segment.micro_batch + 1);
  }
  // When each forward and backward pass hands on its result; nobody waits for a weight gradient.
  std::vector<double> ready(2 * micro_batches * chunks, -1);
  auto const ready_at = [&](Segment const& segment) -> double& {
    return ready[2 * (segment.chunk * micro_batches + segment.micro_batch) +
                 (segment.backward ? 1 : 0)];
  };

  PipelineSchedule schedule(order.size());
  for (bool moved = true; moved;) {
    moved = false;
    for (std::size_t stage = 0; stage < order.size(); ++stage) {
      auto& done = schedule[stage];
      while (done.size() < order[stage].size()) {
        auto const segment = order[stage][done.size()];
        auto const before = predecessor(segment, chunks);
        if (before && ready_at(*before) < 0) break;
        auto const start =
            std::max(done.empty() ? 0 : done.back().finish, before ? ready_at(*before) : 0);
        auto finish = start;
        for (auto const phase : phases) {
          if (runs(segment, phase)) finish += cost ? cost(segment.chunk, phase) : 1;
        }
        done.push_back({segment, start, finish});
        if (segment.half != Phase::weight_gradient) ready_at(segment) = finish;
        moved = true;
      }
    }
  }

  std::string stuck;
  for (std::size_t stage = 0; stage < order.size(); ++stage) {
    if (schedule[stage].size() == order[stage].size()) continue;
    auto const segment = order[stage][schedule[stage].size()];
    stuck += fmt::format("\n  stage {} cannot start {} before {}", stage, describe(segment),
                         describe(predecessor(segment, chunks).value_or(segment)));
  }
  if (!stuck.empty()) throw InputError("the order of the pipeline's segments deadlocks:" + stuck);
  return schedule;
}

}  // namespace keel
