#include "run/tune/estimate.hpp"

#include <doctest/doctest.h>

#include <set>

#include "../plan/planning.hpp"
#include "../support/temp_dir.hpp"
#include "base/shell.hpp"
#include "plan/simulate/forecast.hpp"
#include "run/tune/short_model.hpp"

namespace keel::test {
namespace {

constexpr char const* wide_model = R"(
model: {from: llama, with: {vocab: 8192, hidden: 2048, ffn: 4096, layers: 8, heads: 16}}
data: {train: {random: 100}, seq_len: 2048}
train: {steps: 10, batch: 32, micro_batch: 2, precision: bf16}
optimizer: {name: adamw}
)";

void check_against_the_plan(std::vector<std::string> const& overrides, double tolerance = 0.15) {
  constexpr int ranks = 4;
  auto const machine = load_machine_profile("h100");
  Experiment const experiment(parse_spec(wide_model, source_dir() / "test.yaml", overrides),
                              shared_catalog());
  auto const& spec = experiment.spec();
  Compiler const compiler(experiment.job(ranks, machine.target));
  auto const exact = forecast(compiler, summarize(compiler), machine, spec.train, {});

  ExampleSizes const full_rows;
  ModelCosts model(experiment, full_rows, machine);
  MeshEstimator estimator(model, compiler.job().mesh, spec.train, machine);
  estimator.set_micro_batch(compiler.job().batching.per_rank);
  auto const estimate = estimator.estimate(model.replaying(spec.recompute.strategy),
                                           spec.recompute.offload, spec.optimizer.offload);
  CHECK(estimate.seconds == doctest::Approx(exact.step_seconds).epsilon(tolerance).scale(0));
  CHECK(estimate.device == doctest::Approx(exact.need.device).epsilon(0.15).scale(0));
}

int layers_left(std::vector<std::string> const& overrides) {
  auto const [graph, twins] = shorten(job_of(small_llama(overrides), 1).graph);
  std::set<int> layers;
  for (auto const& node : graph.nodes) layers.insert(node.layer);
  layers.erase(-1);
  return static_cast<int>(layers.size());
}

}  // namespace

TEST_SUITE("run.estimate") {
  TEST_CASE("a short model keeps the first layer, and one more of each kind") {
    CHECK(layers_left({"model.with.layers=1"}) == 1);
    CHECK(layers_left({"model.with.layers=9"}) == 2);
    CHECK(layers_left({"model.from=mixtral", "model.with.layers=9"}) == 2);
    CHECK(layers_left({"model.from=mixtral", "model.with.layers=6",
                       "model.with.routed=[true, true, false, true, false, true]"}) == 3);
  }

  TEST_CASE("an estimate is near the plan's time and memory") {
    std::vector<std::vector<std::string>> const settings{
        {},
        {"parallel.data.zero=3", "recompute.name=full"},
        {"parallel.data.zero=1", "optimizer.offload=host"},
        {"recompute={name: full, offload: host}", "train.micro_batch=8"},
        {"recompute={name: full, exempt: [4, 5, 6, 7]}"},
        {"parallel.tensor={degree: 4, sequence: true}"},
        {"parallel.context.degree=2", "parallel.data.zero=2"},
        {"parallel.pipeline={degree: 4, schedule: zero_bubble}"},
        {"parallel.pipeline={degree: 2, chunks: 2}", "recompute.name=full"},
        {"model.lora={rank: 8}"},
        {"model.from=mixtral", "parallel.expert.degree=4", "recompute.name=full"},
    };
    for (auto const& overrides : settings) {
      INFO(shell_line(overrides));
      check_against_the_plan(overrides);
    }
  }

  TEST_CASE("traffic that the plan hides under computation is hidden in the estimate too") {
    for (auto const* length : {"data.seq_len=1024", "data.seq_len=2048"}) {
      INFO(length);
      check_against_the_plan(
          {"model.with.hidden=4096", "model.with.ffn=14336", "model.with.layers=4",
           "parallel.data.zero=3", "train.micro_batch=1", length},
          0.04);
    }
  }
}

}  // namespace keel::test
