#include "plan/design/timetable.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>

namespace keel {
namespace {

auto key_of(Segment const& segment) {
  return std::tuple(segment.micro_batch, segment.chunk, segment.backward);
}

std::optional<Segment> predecessor(Segment const& segment, int chunks) {
  if (!segment.backward) {
    if (segment.chunk == 0) return std::nullopt;
    return Segment{segment.chunk - 1, segment.micro_batch, false};
  }
  if (segment.chunk == chunks - 1) return Segment{segment.chunk, segment.micro_batch, false};
  return Segment{segment.chunk + 1, segment.micro_batch, true};
}

std::string describe(Segment const& segment) {
  return fmt::format("the {} pass of chunk {} on micro-batch {}",
                     segment.backward ? "backward" : "forward", segment.chunk, segment.micro_batch);
}

}  // namespace

Timetable make_timetable(std::vector<std::vector<Segment>> const& order, int chunks) {
  Timetable timetable(order.size());
  std::map<std::tuple<int, int, bool>, int> finished;
  for (bool moved = true; moved;) {
    moved = false;
    for (std::size_t stage = 0; stage < order.size(); ++stage) {
      auto& done = timetable[stage];
      while (done.size() < order[stage].size()) {
        auto const segment = order[stage][done.size()];
        int start = done.empty() ? 0 : done.back().finish;
        if (auto const before = predecessor(segment, chunks)) {
          auto const found = finished.find(key_of(*before));
          if (found == finished.end()) break;
          start = std::max(start, found->second);
        }
        done.push_back({segment, start, start + (segment.backward ? longest_segment_ticks : 1)});
        finished[key_of(segment)] = done.back().finish;
        moved = true;
      }
    }
  }

  std::string stuck;
  for (std::size_t stage = 0; stage < order.size(); ++stage) {
    if (timetable[stage].size() == order[stage].size()) continue;
    auto const segment = order[stage][timetable[stage].size()];
    stuck += fmt::format("\n  stage {} cannot start {} before {}", stage, describe(segment),
                         describe(predecessor(segment, chunks).value_or(segment)));
  }
  if (!stuck.empty()) throw InputError("the order of the pipeline's segments deadlocks:" + stuck);
  return timetable;
}

double idle_share(Timetable const& timetable) {
  double busy = 0;
  int end = 0;
  for (auto const& stage : timetable) {
    for (auto const& timed : stage) {
      busy += timed.finish - timed.start;
      end = std::max(end, timed.finish);
    }
  }
  return end == 0 ? 0 : 1 - busy / (static_cast<double>(end) * timetable.size());
}

}  // namespace keel
