#pragma once

#include <algorithm>
#include <cmath>
#include <keel/recompute.hpp>
#include <map>
#include <vector>

/// The best trades of kept bytes for replayed FLOPs. They are exact within each stretch of the
/// graph and joined across stretches, and know nothing of the budget.
namespace keel::recompute {

/// For each activation, whether it is recomputed: a compact RecomputeChoice.
using Dropped = std::vector<bool>;

/// Nodes [begin, end), which are replayed only from what is kept inside them or enters them.
struct Stretch {
  int begin = 0;
  int end = 0;
};

/// Each layer is a stretch. A run of n nodes outside any layer is cut into about √n of them, which
/// balances what is kept between stretches against what one replay holds.
inline std::vector<Stretch> stretches_of(RecomputeProblem const& problem) {
  std::vector<Stretch> stretches;
  auto const& nodes = problem.nodes;
  int const count = static_cast<int>(nodes.size());
  for (int begin = 0, end = 0; begin < count; begin = end) {
    while (end < count && nodes[end].layer == nodes[begin].layer) ++end;
    int const run = end - begin;
    int const length = nodes[begin].layer >= 0 ? run : static_cast<int>(std::ceil(std::sqrt(run)));
    for (int at = begin; at < end; at += length) {
      stretches.push_back({at, std::min(at + length, end)});
    }
  }
  return stretches;
}

/// The activations that no other stretch reads or sends, and which the ladder may therefore drop.
inline std::vector<bool> inner_activations(RecomputeProblem const& problem,
                                           std::vector<Stretch> const& stretches) {
  std::vector<bool> inner;
  for (auto const& activation : problem.activations) {
    inner.push_back(activation.node >= 0 &&
                    !(activation.leaves_layer && problem.nodes[activation.node].layer >= 0));
  }
  for (auto const& stretch : stretches) {
    for (int node = stretch.begin; node < stretch.end; ++node) {
      for (int const input : problem.nodes[node].inputs) {
        if (problem.activations[input].node < stretch.begin) inner[input] = false;
      }
    }
  }
  return inner;
}

/// One way to treat a stretch.
struct Trade {
  std::int64_t bytes = 0;
  double flops = 0;
  std::vector<int> replayed;  // nodes
};

/// Sorts by bytes and leaves the points that no other beats in both bytes and FLOPs: at most
/// `limit` of them, evenly spread and with both ends. Of equal points the first stays.
template <class Point>
void keep_frontier(std::vector<Point>& points, std::size_t limit) {
  std::stable_sort(points.begin(), points.end(), [](Point const& a, Point const& b) {
    return a.bytes != b.bytes ? a.bytes < b.bytes : a.flops < b.flops;
  });
  std::vector<Point> frontier;
  for (auto& point : points) {
    if (frontier.empty() || point.flops < frontier.back().flops) {
      frontier.push_back(std::move(point));
    }
  }
  points.clear();
  auto const count = std::min(frontier.size(), limit);
  for (std::size_t i = 0; i < count; ++i) {
    points.push_back(std::move(frontier[i == 0 ? 0 : i * (frontier.size() - 1) / (count - 1)]));
  }
}

/// Walks the stretch backwards. All that later nodes mean to earlier ones is the set of activations
/// that their replays want, so trades with the same set compete.
inline std::vector<Trade> trades_of(RecomputeProblem const& problem, Stretch stretch,
                                    std::vector<bool> const& inner) {
  constexpr std::size_t max_trades = 48;
  constexpr std::size_t max_sets = 64;
  using Wanted = std::vector<int>;  // sorted; without what backward reads anyway
  std::map<Wanted, std::vector<Trade>> states = {{Wanted{}, {Trade{}}}};

  for (int index = stretch.end - 1; index >= stretch.begin; --index) {
    auto const& node = problem.nodes[index];
    std::map<Wanted, std::vector<Trade>> next;
    for (auto const& [wanted_before, trades] : states) {
      auto wanted = wanted_before;
      std::int64_t bytes = 0;  // that a replay would spare
      std::int64_t unavoidable = 0;
      for (int const output : node.outputs) {
        auto const& activation = problem.activations[output];
        bool const by_a_replay = std::erase(wanted, output) > 0;
        if (!by_a_replay && !activation.read_by_backward) continue;
        (inner[output] ? bytes : unavoidable) += activation.bytes;
      }
      for (auto const& trade : trades)
        next[wanted].emplace_back(trade).bytes += bytes + unavoidable;
      if (bytes == 0) continue;

      for (int const input : node.inputs) {
        if (problem.activations[input].read_by_backward) continue;
        auto const place = std::lower_bound(wanted.begin(), wanted.end(), input);
        if (place == wanted.end() || *place != input) wanted.insert(place, input);
      }
      for (auto const& trade : trades) {
        auto& replaying = next[wanted].emplace_back(trade);
        replaying.bytes += unavoidable;
        replaying.flops += node.flops;
        replaying.replayed.push_back(index);
      }
    }
    // Only a very wide graph has this many sets. The one that wants least always stays.
    while (next.size() > max_sets) {
      next.erase(std::max_element(next.begin(), next.end(), [](auto const& a, auto const& b) {
        return a.first.size() < b.first.size();
      }));
    }
    for (auto& state : next) keep_frontier(state.second, max_trades);
    states = std::move(next);
  }

  // What is still wanted enters the stretch, and is kept for its replays alone.
  std::vector<Trade> all;
  for (auto const& [wanted, trades] : states) {
    std::int64_t bytes = 0;
    for (int const input : wanted) bytes += problem.activations[input].bytes;
    for (auto const& trade : trades) all.emplace_back(trade).bytes += bytes;
  }
  keep_frontier(all, max_trades);
  return all;
}

/// Choices for the whole stage, from the fewest kept bytes to the fewest FLOPs.
inline std::vector<Dropped> ladder_of(RecomputeProblem const& problem,
                                      std::vector<Stretch> const& stretches,
                                      std::vector<bool> const& inner) {
  constexpr std::size_t max_rungs = 768;
  struct Rung {
    std::int64_t bytes = 0;
    double flops = 0;
    int earlier = 0;  // the rung of the stretches before this one
    int trade = 0;
  };
  std::vector<std::vector<Trade>> trades;
  std::vector<std::vector<Rung>> rungs = {{Rung{}}};
  for (auto const& stretch : stretches) {
    auto const& here = trades.emplace_back(trades_of(problem, stretch, inner));
    auto const& before = rungs.back();
    std::vector<Rung> joined;
    // Of equal sums, the one that keeps more in later stretches wins: backward frees those first,
    // which makes room for the replays of the earlier ones.
    for (int earlier = 0; earlier < static_cast<int>(before.size()); ++earlier) {
      for (int trade = 0; trade < static_cast<int>(here.size()); ++trade) {
        joined.push_back({before[earlier].bytes + here[trade].bytes,
                          before[earlier].flops + here[trade].flops, earlier, trade});
      }
    }
    keep_frontier(joined, max_rungs);
    rungs.push_back(std::move(joined));
  }

  // Each rung near the budget costs a run of the later passes, which in a pipeline go through every
  // micro-batch.
  keep_frontier(rungs.back(), problem.stages == 1 ? 256 : 40);
  std::vector<Dropped> ladder;
  for (int top = 0; top < static_cast<int>(rungs.back().size()); ++top) {
    auto& dropped = ladder.emplace_back(problem.activations.size());
    int at = top;
    for (auto stretch = stretches.size(); stretch > 0; --stretch) {
      auto const& rung = rungs[stretch][at];
      for (int const node : trades[stretch - 1][rung.trade].replayed) {
        for (int const output : problem.nodes[node].outputs) dropped[output] = inner[output];
      }
      at = rung.earlier;
    }
  }
  return ladder;
}

}  // namespace keel::recompute
