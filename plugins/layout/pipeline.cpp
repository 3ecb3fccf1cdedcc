#include <fmt/core.h>

#include <algorithm>
#include <keel/plugin.hpp>
#include <limits>

namespace {

using namespace keel;

/// Cuts the units into runs with the least sum of squared costs, which evens out all of the runs
/// and not only the dearest.
std::vector<int> balance(std::vector<LayoutUnit> const& units, int chunks) {
  int const count = static_cast<int>(units.size());
  std::vector<double> before{0};
  for (auto const& unit : units) before.push_back(before.back() + unit.flops);

  std::vector least(chunks + 1, std::vector(count + 1, std::numeric_limits<double>::infinity()));
  std::vector last_cut(chunks + 1, std::vector(count + 1, 0));
  least[0][0] = 0;
  for (int made = 1; made <= chunks; ++made) {
    for (int end = made; end <= count; ++end) {
      for (int begin = made - 1; begin < end; ++begin) {
        auto const cost = before[end] - before[begin];
        if (auto const sum = least[made - 1][begin] + cost * cost; sum < least[made][end]) {
          least[made][end] = sum;
          last_cut[made][end] = begin;
        }
      }
    }
  }
  std::vector<int> chunk_of_unit(count);
  for (int made = chunks, end = count; made > 0; end = last_cut[made--][end]) {
    std::fill(chunk_of_unit.begin() + last_cut[made][end], chunk_of_unit.begin() + end, made - 1);
  }
  return chunk_of_unit;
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

AxisLayout arrange(LayoutProblem const& problem) {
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
    stages.order.push_back(one_forward_one_backward(stage, problem.degree, static_cast<int>(chunks),
                                                    problem.micro_batches));
  }
  return {.stages = std::move(stages)};
}

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(LayoutDef{
      .name = "pipeline",
      .summary =
          "Cuts the model into stages of equal cost, and runs them one forward, one backward",
      .options = {{.name = "chunks",
                   .type = OptionType::integer,
                   .fallback = 1,
                   .help = "Runs of layers on each stage; more than one interleaves them",
                   .min = 1,
                   .max = 1024}},
      .depth = 10,
      .fills_a_pipeline = true,
      .arrange = arrange,
  });
}
