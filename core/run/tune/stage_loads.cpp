#include "run/tune/stage_loads.hpp"

#include <algorithm>
#include <array>

#include "plan/sharding/pipeline_schedule.hpp"

namespace keel {
namespace {

struct ChunkLoad {
  UnitCounts units;
  std::array<double, 3> flops = {};  // by phase

  double all_flops() const { return flops[0] + flops[1] + flops[2]; }
};

void add_counts(UnitCounts& sum, UnitCounts const& counts, double times) {
  sum.resize(counts.size());
  for (std::size_t unit = 0; unit < counts.size(); ++unit) sum[unit] += times * counts[unit];
}

/// When the most awaits backward, and when the most awaits either half of it.
std::vector<InFlight> peaks_of(std::vector<Segment> const& order,
                               std::vector<ChunkLoad> const& chunks) {
  auto const size = chunks.front().units.size();
  InFlight now{UnitCounts(size), UnitCounts(size)};
  std::vector peaks(2, now);
  std::array<double, 2> held = {};  // in FLOPs, which stand in for bytes
  std::array<double, 2> most = {-1, -1};
  for (auto const& segment : order) {
    auto const& chunk = chunks[segment.chunk];
    auto const begun = !segment.backward ? 1 : segment.half == Phase::weight_gradient ? 0 : -1;
    auto const put_off = !segment.half ? 0 : segment.half == Phase::input_gradient ? 1 : -1;
    add_counts(now.awaiting_backward, chunk.units, begun);
    // Nobody waits for the first chunk's input gradient, so all of its backward is put off.
    add_counts(segment.chunk == 0 ? now.awaiting_backward : now.awaiting_weight_gradients,
               chunk.units, put_off);
    held[0] += begun * chunk.all_flops();
    held[1] += (begun + 1.01 * put_off) * chunk.all_flops();
    for (std::size_t kind = 0; kind < peaks.size(); ++kind) {
      if (held[kind] < most[kind]) continue;
      most[kind] = held[kind];
      peaks[kind] = now;
    }
  }
  return peaks;
}

bool is_within(UnitCounts const& counts, UnitCounts const& bound) {
  return std::ranges::equal(counts, bound, std::less_equal());
}

bool is_within(StageLoad const& load, StageLoad const& bound) {
  auto const holds_no_more = [](InFlight const& a, InFlight const& b) {
    return is_within(a.awaiting_backward, b.awaiting_backward) &&
           is_within(a.awaiting_weight_gradients, b.awaiting_weight_gradients);
  };
  return is_within(load.units, bound.units) &&
         std::ranges::equal(load.peaks, bound.peaks, holds_no_more);
}

void keep_if_heavy(std::vector<StageLoad>& heaviest, StageLoad load) {
  if (std::ranges::any_of(heaviest, [&](auto const& other) { return is_within(load, other); }))
    return;
  std::erase_if(heaviest, [&](auto const& other) { return is_within(other, load); });
  heaviest.push_back(std::move(load));
}

}  // namespace

StageLoads stage_loads(Stages const& stages, LayoutProblem const& problem,
                       std::vector<UnitCounts> const& counts) {
  StageLoads loads{{}, static_cast<int>(stages.order.size()), stages.chunk_of_unit.back() + 1};
  std::vector<ChunkLoad> chunks(loads.chunks);
  for (std::size_t index = 0; index < counts.size(); ++index) {
    auto& chunk = chunks[stages.chunk_of_unit[index]];
    auto const& unit = problem.units[index];
    add_counts(chunk.units, counts[index], 1);
    chunk.flops[0] += unit.flops;
    chunk.flops[1] += unit.input_gradient_flops;
    chunk.flops[2] += unit.weight_gradient_flops;
  }

  auto const schedule = time_segments(stages.order, loads.chunks, [&](int chunk, Phase phase) {
    return chunks[chunk].flops[static_cast<int>(phase)];
  });
  double end = 0;
  double busiest = 0;
  for (std::size_t stage = 0; stage < stages.order.size(); ++stage) {
    StageLoad load{{}, peaks_of(stages.order[stage], chunks)};
    double flops = 0;
    for (auto chunk = stage; chunk < chunks.size(); chunk += stages.order.size()) {
      add_counts(load.units, chunks[chunk].units, 1);
      flops += chunks[chunk].all_flops();
    }
    keep_if_heavy(loads.heaviest, std::move(load));
    busiest = std::max(busiest, flops);
    end = std::max(end, schedule[stage].back().finish);
  }
  if (busiest > 0) loads.bubble = end / busiest - problem.micro_batches;
  return loads;
}

StageLoads single_stage(UnitCounts const& counts) {
  return {{{counts, {{counts, UnitCounts(counts.size())}}}}};
}

}  // namespace keel
