#include <doctest/doctest.h>

#include <regex>

#include "../support/project.hpp"
#include "../support/scenario.hpp"

namespace keel::test {
namespace {

using Words = std::vector<std::string>;

/// Runs `keel check` on configs/NAME.yaml, and expects that status and one line with `verdict`.
void expect(std::string const& name, std::vector<std::string> arguments, int ranks, int status,
            std::string const& verdict) {
  TempDir const dir;
  arguments.insert(arguments.begin(),
                   {"check", (source_dir() / "configs" / (name + ".yaml")).string()});
  auto const result = run_keel(
      arguments, {.ranks = ranks, .working_dir = dir.path(), .environment = {"OMP_NUM_THREADS=1"}});
  INFO(result.out, result.err);
  CHECK(result.status == status);
  CHECK(occurrences(result.out, verdict) == 1);
  CHECK(occurrences(result.out, "passed:") == (status == 0 ? 1 : 0));
  CHECK(std::filesystem::is_empty(dir.path()));
}

Words cancelling_terms() {
  return {
      "model={from: bert, with: {layers: 2, hidden: 64, heads: 4, vocab: 256, head: classifier}}",
      "data={train: {random: 100}, seq_len: 32}", "optimizer={name: adamw}", "train.precision=bf16",
      "parallel.tensor.degree=2"};
}

std::vector<std::string> encoder_with(std::string const& op) {
  return {load_fixture("own_linear"), "data.seq_len=6",
          "model.with={vocab: 11, hidden: 8, heads: 2, layers: 2, first_linear: " + op + "}"};
}

}  // namespace

TEST_SUITE("command.check") {
  TEST_CASE("sound layouts, strategies and plugins pass") {
    expect("sharded-state", {"parallel.data.zero=3", "optimizer.offload=disk"}, 2, 0, "passed:");
    expect("hybrid-recompute", {"--steps", "2"}, 2, 0, "step 2: loss");
    expect("refined-bert", encoder_with("own_linear"), 0, 0,
           "op 'own_linear' at layers.0.linear1: gradients match");
    expect("sharded-state",
           {load_fixture("normalised_sgd"), "optimizer.name=asks_for_matrices",
            "train.precision=fp32"},
           2, 0, "passed:");
  }

  TEST_CASE("a length that the ranks cannot share evenly does not fail a sound layout") {
    expect("starter",
           {"model={from: llama, with: {vocab: 30, hidden: 16, heads: 2, layers: 1}}",
            "data={train: {random: 9}, seq_len: 13}", "train={steps: 1, batch: 2, micro_batch: 1}",
            "parallel={context: {degree: 2}}"},
           2, 0, "passed:");
  }

  TEST_CASE("a key bias, whose gradient is all rounding, does not fail a sound layout in bf16") {
    expect("refined-bert",
           {"model.with={vocab: 256, hidden: 64, heads: 4, layers: 2}", "train.precision=bf16",
            "parallel.tensor.degree=2"},
           2, 0, "passed:");
  }

  TEST_CASE("gradients whose terms cancel do not fail a sound layout in bf16") {
    for (auto const* seed : {"train.seed=4", "train.seed=5"}) {
      expect("starter", cancelling_terms() + Words{seed}, 2, 0, "once more in fp32");
    }
  }

  TEST_CASE("a layout does not pass by a comparison in fp32 that cannot be run") {
    auto const settings = cancelling_terms() + Words{"train.seed=4", "train.micro_batch=8"};
    auto const plan_with = [&](Words const& more) {
      return run_keel(
          Words{"plan", source_dir() / "configs/starter.yaml", "--json", "--threads", "1"} +
          settings + more);
    };
    // The refusal names the least budget, in which only 16 bits fit.
    auto const refusal = plan_with({"recompute={name: auto, budget: 1}"}).err;
    std::smatch least;
    REQUIRE_MESSAGE(std::regex_search(refusal, least, std::regex("([0-9]{5,})")), refusal);
    auto const budget = "recompute={name: auto, budget: " + least.str(1) + "}";
    REQUIRE(plan_with({budget, "train.precision=fp32"}).status == 2);
    expect("starter", settings + Words{budget}, 2, 1, "fp32 cannot be run");
  }

  TEST_CASE("a mixture whose near-ties fall the other way in 16 bits") {
    expect("granite-experts",
           {"model.with={vocab: 50, hidden: 32, heads: 2, kv_heads: 2, ffn: 16, layers: 2}",
            "model.with.init_std=0.2", "data.seq_len=64", "train.batch=4", "train.precision=bf16",
            "parallel.expert.degree=2"},
           2, 0, "step 1: near-ties between experts that fell the other way");
  }

  TEST_CASE("an op whose gradient is 5% too large") {
    expect(
        "refined-bert", encoder_with("linear_with_wrong_gradient"), 0, 1,
        "failed: op 'linear_with_wrong_gradient' at layers.0.linear1: the gradient of its input 1");
  }

  TEST_CASE("an op that overwrites a gradient that it promised to add to") {
    expect("refined-bert", encoder_with("linear_that_overwrites"), 0, 1, "declared to accumulate");
  }

  TEST_CASE("an optimizer that needs whole matrices but does not say so") {
    expect("sharded-state",
           {load_fixture("normalised_sgd"), "optimizer.name=silent_about_matrices",
            "train.precision=fp32"},
           2, 1, "failed: step 1: given equal gradients, the update of linear3.weight differs");
  }

  TEST_CASE("a layout that calls a partial sum replicated") {
    expect("sharded-state",
           {load_fixture("hasty_layout"), "parallel={hasty: {degree: 2}}", "train.precision=fp32"},
           2, 1, "failed: step 1: the loss differs");
    expect("sharded-state",
           {load_fixture("hasty_layout"), "parallel={hasty: {degree: 2}}", "train.precision=bf16"},
           2, 1, "failed: step 1: ");
  }
}

}  // namespace keel::test
