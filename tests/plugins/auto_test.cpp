#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "../support/trainer.hpp"

namespace keel::test {
namespace {

/// Shows `inspect` the problem that the compiler poses for a setup, with its real `peak`.
void with_problem(TrainerSetup setup, std::function<void(RecomputeProblem const&)> const& inspect) {
  bool inspected = false;
  setup.extend = [&](Registry& registry) {
    registry.add(RecomputeDef{.name = "probe", .choose = [&](RecomputeProblem const& problem) {
                                if (!std::exchange(inspected, true)) inspect(problem);
                                return RecomputeChoice(problem.activations.size());
                              }});
  };
  Trainer const trainer(setup.with({"recompute.name=probe"}), World::self());
  CHECK(inspected);
}

RecomputeChoice choose(std::string const& strategy, RecomputeProblem problem, Value::Map options) {
  auto const& definition = shared_catalog()->strategies.at(strategy);
  problem.options = resolve(definition.options, Value::map(std::move(options)), "recompute");
  return definition.choose(problem);
}

struct Rival {
  std::int64_t peak = 0;
  double flops = 0;
};

/// `none`, `full`, and each setting of `refined` made of 0 and -1.
std::vector<Rival> other_strategies(RecomputeProblem const& problem) {
  std::vector<RecomputeChoice> choices = {choose("none", problem, {}), choose("full", problem, {})};
  for (unsigned subset = 0; subset < 1U << problem.tags.size(); ++subset) {
    std::string keep;
    for (std::size_t tag = 0; tag < problem.tags.size(); ++tag) {
      keep += problem.tags[tag] + ((subset >> tag & 1U) != 0 ? ":-1," : ":0,");
    }
    auto choice = choose("refined", problem, {{"keep", keep}});
    if (std::find(choices.begin(), choices.end(), choice) == choices.end())
      choices.push_back(choice);
  }
  std::vector<Rival> rivals;
  for (auto const& choice : choices)
    rivals.push_back({problem.peak(choice), problem.flops(choice)});
  return rivals;
}

/// Tries as budgets some of the rivals' peaks, where they only just fit.
void check_against(std::vector<Rival> const& rivals, RecomputeProblem const& problem) {
  std::vector<std::int64_t> budgets;
  for (auto const& rival : rivals) budgets.push_back(rival.peak);
  std::sort(budgets.begin(), budgets.end());
  budgets.erase(std::unique(budgets.begin(), budgets.end()), budgets.end());
  REQUIRE(budgets.size() >= 3);

  constexpr std::size_t tries = 8;
  double before = INFINITY;
  for (std::size_t i = 0; i < tries; ++i) {
    auto const budget = budgets[i * (budgets.size() - 1) / (tries - 1)];
    INFO("budget ", budget);
    auto const choice = choose("auto", problem, {{"budget", budget}});
    double const flops = problem.flops(choice);
    CHECK(problem.peak(choice) <= budget);
    CHECK(flops <= before);
    before = flops;
    double best = INFINITY;
    for (auto const& rival : rivals) {
      if (rival.peak <= budget) best = std::min(best, rival.flops);
    }
    CHECK(flops <= best);
  }
  CHECK(before == 0);
}

TrainerSetup transformer(std::string const& family) {
  return {.spec = "model: {from: " + family +
                  ", with: {vocab: 32, hidden: 32, ffn: 96, layers: 5, heads: 2}}\n"
                  "data: {seq_len: 64}\n"
                  "train: {batch: 4}\n"};
}

/// Layers with no block around them.
TrainerSetup chain(int layers) {
  TrainerSetup setup{.spec = "train: {batch: 512}"};
  setup.model =
      "inputs: {x: {dtype: float, shape: [batch, 8]}, y: {dtype: float, shape: [batch, 8]}}\n"
      "nodes:\n";
  std::string last = "x";
  for (int layer = 0; layer < layers; ++layer) {
    auto const number = std::to_string(layer);
    setup.model += "  linear" + number + ": {op: linear, in: " + last +
                   ", features: " + std::to_string(16 + 24 * (layer % 3)) + "}\n";
    last = "act" + number;
    setup.model += "  " + last + ": {op: gelu, in: linear" + number + "}\n";
  }
  setup.model += "  out: {op: linear, in: " + last + ", features: 8}\n";
  setup.model += "  loss: {op: mse, in: [out, y]}\nloss: loss\n";
  return setup;
}

std::int64_t least_budget(RecomputeProblem const& problem) {
  try {
    choose("auto", problem, {{"budget", 1}});
  } catch (DoesNotFit const& error) {
    std::string const message = error.what();
    CHECK(message.find(std::to_string(error.least) + " bytes") != std::string::npos);
    CHECK(message.find("micro_batch") != std::string::npos);
    return error.least;
  }
  FAIL("one byte was enough");
  return 0;
}

}  // namespace

TEST_SUITE("recompute") {
  TEST_CASE("auto fits, never costs more with more budget, and is never beaten by a setting") {
    for (auto const& setup :
         {transformer("llama"), transformer("bert").with({"recompute.offload=host"}),
          transformer("gpt2").with({"model.with.dropout=0.1", "train.micro_batch=2"})}) {
      INFO(setup.spec);
      with_problem(setup, [](RecomputeProblem const& problem) {
        check_against(other_strategies(problem), problem);
      });
    }
  }

  TEST_CASE("auto finds the best choice on a graph that can be enumerated") {
    with_problem(chain(3), [](RecomputeProblem const& problem) {
      auto const count = problem.activations.size();
      REQUIRE(count <= 10);
      std::vector<Rival> all;
      for (unsigned subset = 0; subset < 1U << count; ++subset) {
        RecomputeChoice choice(count);
        for (std::size_t i = 0; i < count; ++i) choice[i].recompute = (subset >> i & 1U) != 0;
        all.push_back({problem.peak(choice), problem.flops(choice)});
      }
      check_against(all, problem);
    });
  }

  TEST_CASE("the least budget that auto names is the least that it accepts") {
    for (auto const& setup : {transformer("llama"), chain(3), chain(20)}) {
      with_problem(setup, [](RecomputeProblem const& problem) {
        auto const least = least_budget(problem);
        CHECK(problem.peak(choose("auto", problem, {{"budget", least}})) == least);
        CHECK_THROWS_AS(choose("auto", problem, {{"budget", least - 1}}), DoesNotFit);
        CHECK(least < problem.peak(choose("none", problem, {})));
      });
    }
  }

  TEST_CASE("a run under auto stays inside its budget and changes no bit") {
    auto const setup = transformer("llama");
    auto const none = train(setup, World::self());
    auto const full = train(setup.with({"recompute.name=full"}), World::self());
    auto const budget = (none.program.arenas.device + full.program.arenas.device) / 2;
    auto const chosen =
        setup.with({"recompute={name: auto, budget: " + std::to_string(budget) + "}"});
    auto const outcome = train(chosen, World::self());
    CHECK(outcome.program.arenas.device <= budget);
    CHECK(bit_equal(outcome.gradients, none.gradients));
    CHECK(outcome.kernels.replays == train(chosen, World::self()).kernels.replays);
  }
}

}  // namespace keel::test
