#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <keel/plugin.hpp>
#include <limits>

namespace {

using namespace keel;

constexpr double never = std::numeric_limits<double>::infinity();
/// Sums of the same costs in another order count as equal.
constexpr double rounding = 1e-9;

struct Cuts {
  double score = 0;
  std::vector<int> chunk_of_unit;
};

/// The cuts with the lowest score, which `join` makes of the score so far and one more run's cost.
/// In a tie the later chunks get more, since they hold fewer micro-batches. `before` has the cost
/// of all units before each, and no run may cost more than `most`.
template <class Join>
Cuts best_cuts(std::vector<double> const& before, int chunks, double most, Join const& join) {
  int const count = static_cast<int>(before.size()) - 1;
  std::vector least(chunks + 1, std::vector(count + 1, never));
  std::vector last_cut(chunks + 1, std::vector(count + 1, 0));
  least[0][0] = 0;
  for (int made = 1; made <= chunks; ++made) {
    for (int end = made, first = made - 1; end <= count; ++end) {
      while (before[end] - before[first] > most * (1 + rounding)) ++first;
      for (int begin = first; begin < end; ++begin) {
        auto const score = join(least[made - 1][begin], before[end] - before[begin]);
        if (score >= least[made][end] * (1 - rounding)) continue;
        least[made][end] = score;
        last_cut[made][end] = begin;
      }
    }
  }
  Cuts cuts{least[chunks][count], std::vector<int>(count)};
  for (int made = chunks, end = count; made > 0; end = last_cut[made--][end]) {
    std::fill(cuts.chunk_of_unit.begin() + last_cut[made][end], cuts.chunk_of_unit.begin() + end,
              made - 1);
  }
  return cuts;
}

/// The dearest chunk sets the pace, so it is made as cheap as can be. The least sum of squares
/// then evens out the others.
std::vector<int> balance(std::vector<LayoutUnit> const& units, int chunks) {
  std::vector<double> before{0};
  double dearest_unit = 0;
  for (auto const& unit : units) {
    auto const cost = unit.flops + unit.input_gradient_flops + unit.weight_gradient_flops;
    before.push_back(before.back() + cost);
    dearest_unit = std::max(dearest_unit, cost);
  }
  // Cutting wherever an even share is passed does no worse than this.
  auto const enough = before.back() / chunks + dearest_unit;
  auto const larger = [](double most, double cost) { return std::max(most, cost); };
  auto const squares = [](double sum, double cost) { return sum + cost * cost; };
  return best_cuts(before, chunks, best_cuts(before, chunks, enough, larger).score, squares)
      .chunk_of_unit;
}

/// One forward, one backward, after enough forward passes to fill the pipeline. Interleaving takes
/// micro-batches in rounds of one for each stage. A short last round is planned as a whole one, and
/// the micro-batches that do not exist are struck out, which cannot cause a deadlock.
std::vector<Segment> one_forward_one_backward(int stage, int stages, int chunks,
                                              int micro_batches) {
  int const passes = (micro_batches + stages - 1) / stages * stages * chunks;
  int const later = stages - 1 - stage;
  int const warm_up = chunks == 1 ? later : 2 * later + (chunks - 1) * stages;

  std::vector<Segment> order;
  auto const add = [&](int pass, bool backward) {
    int const micro_batch = pass / (stages * chunks) * stages + pass % stages;
    int const turn = pass / stages % chunks;
    if (pass < 0 || pass >= passes || micro_batch >= micro_batches) return;
    order.push_back(
        {(backward ? chunks - 1 - turn : turn) * stages + stage, micro_batch, backward});
  };
  for (int pass = 0; pass < passes + warm_up; ++pass) {
    add(pass, false);
    add(pass - warm_up, true);
  }
  return order;
}

/// ZB-H1 of Qi et al., "Zero Bubble Pipeline Parallelism": stage `s` puts off its weight gradients
/// by `s` backward passes, and catches up while its last input gradient travels through the stages
/// before it. All the gain comes at the end, so until the last two rounds nothing is put off.
std::vector<Segment> with_weight_gradients_put_off(std::vector<Segment> const& whole, int stage,
                                                   int stages) {
  std::vector<Segment> order;
  std::deque<Segment> put_off;
  auto backward_left = std::ssize(whole) / 2;
  for (auto const& segment : whole) {
    order.push_back(segment);
    if (!segment.backward) continue;
    order.back().half = Phase::input_gradient;
    put_off.emplace_back(segment).half = Phase::weight_gradient;
    auto const delay = --backward_left < 2 * stages ? stage : 0;
    if (std::ssize(put_off) <= delay) continue;
    order.push_back(put_off.front());
    put_off.pop_front();
  }
  order.insert(order.end(), put_off.begin(), put_off.end());
  return order;
}

std::vector<Value> pipeline_choices(TuningProblem const& problem) {
  std::vector<Value> settings;
  for (auto const* schedule : {"1f1b", "zero_bubble"}) {
    for (int const chunks : {1, 2, 4}) {
      settings.push_back(Value::map({{"schedule", schedule}, {"chunks", chunks}}));
      if (problem.degree == 1) return settings;
    }
  }
  return settings;
}

AxisLayout arrange_pipeline(LayoutProblem const& problem) {
  auto const chunks = problem.options["chunks"].integer();
  if (chunks * problem.degree > std::ssize(problem.units)) {
    throw InputError(
        problem.options["degree"].position(),
        fmt::format("parallel.pipeline needs {} × {} = {} chunks, but the model can be cut "
                    "into only {}. Lower its degree or its chunks.",
                    problem.degree, chunks, chunks * problem.degree, problem.units.size()));
  }
  Stages stages{balance(problem.units, static_cast<int>(chunks) * problem.degree)};
  for (int stage = 0; stage < problem.degree; ++stage) {
    auto order = one_forward_one_backward(stage, problem.degree, static_cast<int>(chunks),
                                          problem.micro_batches);
    if (problem.degree > 1 && problem.options["schedule"] == "zero_bubble")
      order = with_weight_gradients_put_off(order, stage, problem.degree);
    stages.order.push_back(std::move(order));
  }
  return {.stages = std::move(stages)};
}

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(LayoutDef{
      .name = "pipeline",
      .summary = "Cuts the model into stages of equal cost, through which micro-batches flow",
      .options = {{.name = "chunks",
                   .type = OptionType::integer,
                   .fallback = 1,
                   .help = "Runs of layers on each stage; more than one interleaves them",
                   .min = 1,
                   .max = 1024},
                  {.name = "schedule",
                   .type = OptionType::text,
                   .fallback = "1f1b",
                   .help = "zero_bubble fills idle time with weight gradients",
                   .choices = {"1f1b", "zero_bubble"}}},
      .depth = 10,
      .fills_a_pipeline = true,
      .arrange = arrange_pipeline,
      .cuts_inside_layers = true,
      .choices = pipeline_choices,
  });
}
