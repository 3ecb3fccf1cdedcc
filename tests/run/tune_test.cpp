#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <keel/plugin.hpp>
#include <limits>

#include "../plan/planning.hpp"
#include "../support/temp_dir.hpp"
#include "run/tune/fit_rates.hpp"
#include "run/tune/search.hpp"

namespace keel::test {
namespace {

/// A small model on a CPU whose links are slow enough to matter.
struct Tuner {
  Tuner() {
    task.load = [](std::vector<std::string> overrides) {
      overrides.insert(overrides.begin(), {"model.with.layers=2", "data.seq_len=256",
                                           "train.batch=8", "optimizer.name=adamw"});
      return parse_spec(small_llama().spec, source_dir() / "test.yaml", overrides);
    };
    task.ranks = 2;
    task.headroom = 0;
    Link const link{1e-5, 1e9};
    task.machine = {.memory = 1 << 30,
                    .host_memory = 1 << 30,
                    .ranks_per_node = 2,
                    .launch = 1e-5,
                    .memory_bandwidth = {{{1, 1e10}}},
                    .rates = {{"fp32", {1e11, {{{16, 1e10}, {256, 1e11}}}}}},
                    .node = link,
                    .network = link,
                    .host = link,
                    .disk = {1e-4, 1e8}};
    task.goes_on = [](int, Candidate const*) { return true; };
  }

  Tuning run() const { return tune(Experiment(task.load(task.pinned), catalog), task); }

  Forecast plan(std::vector<std::string> const& overrides) const {
    Experiment const experiment(task.load(overrides), catalog);
    Compiler const compiler(experiment.job(task.ranks, task.machine.target));
    return forecast(compiler, summarize(compiler), task.machine, experiment.spec().train, {});
  }

  TuningTask task;
  std::shared_ptr<Catalog const> catalog = shared_catalog();
};

std::vector<std::vector<std::string>> grid() {
  std::vector<std::vector<std::string>> settings;
  for (auto const* layout : {"parallel.data.zero=0", "parallel.data.zero=3",
                             "parallel.tensor.degree=2", "parallel.pipeline.degree=2"}) {
    for (auto const* size : {"train.micro_batch=1", "train.micro_batch=2", "train.micro_batch=4"}) {
      for (auto const* strategy : {"recompute.name=none", "recompute.name=full"})
        settings.push_back({layout, size, strategy});
    }
  }
  return settings;
}

}  // namespace

TEST_SUITE("run.tune") {
  TEST_CASE("under each memory cap, the result fits and is as fast as the best of a grid") {
    Tuner tuner;
    std::vector<Forecast> known;
    for (auto const& overrides : grid()) known.push_back(tuner.plan(overrides));
    std::ranges::sort(known, {}, [](Forecast const& one) { return one.need.device; });
    for (auto const index : {std::size_t{0}, known.size() / 2, known.size() - 1}) {
      auto const cap = tuner.task.machine.memory = known[index].need.device;
      auto fastest = std::numeric_limits<double>::infinity();
      for (std::size_t i = 0; i <= index; ++i) fastest = std::min(fastest, known[i].step_seconds);
      auto const tuning = tuner.run();
      REQUIRE(!tuning.fitting.empty());
      CHECK(tuning.fitting[0].step_seconds <= fastest);
      CHECK(std::ranges::is_sorted(tuning.fitting, {}, &Candidate::step_seconds));
      for (auto const& candidate : tuning.fitting) {
        auto const planned = tuner.plan(candidate.overrides);
        CHECK(planned.step_seconds == candidate.step_seconds);
        CHECK(planned.need.arena == candidate.need.arena);
        CHECK(planned.need.arena <= cap);
      }
    }
  }

  TEST_CASE("what the user pinned stays") {
    Tuner tuner;
    tuner.task.ranks = 4;
    tuner.task.pinned = {"parallel.tensor={degree: 2}", "parallel.data.zero=2",
                         "train.micro_batch=1", "recompute.name=full"};
    auto const tuning = tuner.run();
    REQUIRE(!tuning.fitting.empty());
    for (auto const& candidate : tuning.fitting) {
      auto const spec = read_spec(tuner.task.load(candidate.overrides), *tuner.catalog).resolved;
      CHECK(spec["parallel"]["tensor"]["degree"] == 2);
      CHECK(spec["parallel"]["tensor"]["sequence"] == false);
      CHECK(spec["parallel"]["data"]["zero"] == 2);
      CHECK(spec["train"]["micro_batch"] == 1);
      CHECK(spec["recompute"]["name"] == "full");
    }
    tuner.task.ranks = 3;
    CHECK_THROWS_WITH_AS(tuner.run(), doctest::Contains("cannot make 3 ranks"), InputError);
  }

  TEST_CASE("if nothing fits, the least memory that it names does") {
    Tuner tuner;
    tuner.task.pinned = {"optimizer.offload=none", "recompute.offload=none"};
    tuner.task.machine.memory = 1 << 20;
    tuner.task.headroom = 0.05;
    auto const failed = tuner.run();
    CHECK(failed.fitting.empty());
    tuner.task.machine.memory =
        tuner.task.memory_for(failed.smallest.value_or(Candidate{}).need.device);
    CHECK(!tuner.run().fitting.empty());
  }

  TEST_CASE("a layout plugin offers its own options") {
    Tuner tuner;
    auto catalog = std::make_shared<Catalog>(*shared_catalog());
    auto mine = catalog->layouts.at("tensor");
    mine.name = "mine";
    mine.partitions_by_default = false;
    mine.options.push_back({"works", OptionType::boolean, false});
    mine.arrange = [inner = mine.arrange](LayoutProblem const& problem) {
      return problem.options["works"].boolean() ? inner(problem) : AxisLayout{};
    };
    mine.choices = [](TuningProblem const&) {
      return std::vector{Value::map({{"works", false}}), Value::map({{"works", true}})};
    };
    catalog->add(mine);
    tuner.catalog = catalog;
    tuner.task.machine.node = {0, 1e12};
    tuner.task.pinned = {"parallel.mine.degree=2"};
    CHECK(std::ranges::count(tuner.run().fitting.at(0).overrides, "parallel.mine.works=true") == 1);
  }

  TEST_CASE("by default a twentieth of the device stays free") {
    Tuner tuner;
    auto const full = tuner.task.machine.memory = tuner.run().fitting.at(0).need.device;
    tuner.task.headroom = TuningTask{}.headroom;
    auto const tuning = tuner.run();
    REQUIRE(!tuning.fitting.empty());
    for (auto const& candidate : tuning.fitting) CHECK(candidate.need.device <= full - full / 20);
  }

  TEST_CASE("an outside strategy is tried, with its choices and a budget") {
    Tuner tuner;
    auto catalog = std::make_shared<Catalog>(*shared_catalog());
    auto const full = catalog->strategies.at("full");
    RecomputeDef mine{.name = "mine"};
    auto const replay = [choose = full.choose](RecomputeProblem problem) {
      problem.options = Value::map({{"granularity", "full"}});
      return choose(problem);
    };
    std::string expected;
    SUBCASE("a choice") {
      mine.options = {{"mood", OptionType::text, "idle", "", false, {"idle", "a: b"}}};
      mine.choose = [replay](RecomputeProblem const& problem) {
        return problem.options["mood"] == "idle" ? RecomputeChoice(problem.activations.size())
                                                 : replay(problem);
      };
      expected = R"(recompute.mood="a: b")";
    }
    SUBCASE("a budget") {
      mine.options = {{.name = "limit", .type = OptionType::bytes, .required = true}};
      mine.choose = replay;
      expected = "recompute.limit=";
    }
    tuner.task.ranks = 1;
    tuner.task.pinned = {"model.with.layers=6", "train.micro_batch=8", "optimizer.offload=none",
                         "recompute.offload=none"};
    auto settings = tuner.task.pinned;
    settings.emplace_back("recompute.name=full");
    tuner.task.machine.memory = tuner.plan(settings).need.device;
    std::erase_if(catalog->strategies, [](auto const& entry) { return entry.first != "none"; });
    catalog->add(mine);
    tuner.catalog = catalog;
    auto const best = tuner.run().fitting.at(0);
    CHECK(std::ranges::count(best.overrides, "recompute.name=mine") == 1);
    CHECK(best.overrides.back().starts_with(expected));
    CHECK(tuner.plan(best.overrides).step_seconds == best.step_seconds);
  }

  TEST_CASE("the options of the spec's strategy do not outlive it") {
    Tuner tuner;
    tuner.task.load = [load = tuner.task.load](std::vector<std::string> overrides) {
      overrides.insert(overrides.begin(), "recompute={name: full, exempt: [0]}");
      return load(overrides);
    };
    tuner.task.ranks = 1;
    tuner.task.pinned = {"train.micro_batch=8", "optimizer.offload=none", "recompute.offload=none"};
    auto settings = tuner.task.pinned;
    settings.emplace_back("recompute.exempt=null");
    auto const frugal = tuner.plan(settings);
    tuner.task.machine.memory = frugal.need.device;
    auto const best = tuner.run().fitting.at(0);
    CHECK(best.step_seconds <= frugal.step_seconds);
    CHECK(tuner.plan(best.overrides).fits());
  }

  TEST_CASE("a pinned budget is met, however much more the device has") {
    Tuner tuner;
    auto const budget =
        tuner.plan({"parallel.pipeline.degree=2", "train.micro_batch=1", "recompute.name=full"})
            .need.arena;
    tuner.task.pinned = {fmt::format("recompute={{name: auto, budget: {}}}", budget)};
    tuner.task.effort = 0.1;
    CHECK(tuner.run().fitting.at(0).need.arena <= budget);
  }

  TEST_CASE("state is sharded over the experts' ranks, though the data axis has only one") {
    Tuner tuner;
    tuner.task.pinned = {"model.from=mixtral", "parallel.expert.degree=2", "train.micro_batch=1",
                         "recompute={name: none, offload: none}", "optimizer.offload=none"};
    tuner.task.machine.memory = tuner.plan(tuner.task.pinned).need.device - 1;
    CHECK(tuner.run().fitting.at(0).overrides.back().starts_with("parallel.data.zero="));
  }

  TEST_CASE("the micro-batch is always given, even if the spec has it") {
    Tuner tuner;
    tuner.task.load = [load = tuner.task.load](std::vector<std::string> overrides) {
      overrides.insert(overrides.begin(), {"train.batch=1", "train.micro_batch=1"});
      return load(overrides);
    };
    for (auto const& candidate : tuner.run().fitting)
      CHECK(std::ranges::count(candidate.overrides, "train.micro_batch=1") == 1);
  }

  TEST_CASE("the bound on its work ends the search, after at least one plan") {
    Tuner tuner;
    tuner.task.ranks = 4;
    auto const usual = tuner.run();
    CHECK(usual.estimates > 20 * usual.plans);
    SUBCASE("by its effort") { tuner.task.effort = 1e-6; }
    SUBCASE("by its caller") {
      tuner.task.goes_on = [](int, Candidate const*) { return false; };
    }
    auto const cut_short = tuner.run();
    CHECK(cut_short.plans == 1);
    CHECK(cut_short.fitting.size() == 1);
    CHECK(!cut_short.is_complete);
  }

  TEST_CASE("the first plan goes to the likely winner, and not to a long shot") {
    Tuner tuner;
    tuner.task.ranks = 1;
    tuner.task.machine = load_machine_profile("h100");
    tuner.task.pinned = {"model.with={vocab: 8192, hidden: 2048, ffn: 4096, layers: 4, heads: 16}",
                         "data.seq_len=2048", "train.batch=32", "train.precision=bf16"};
    auto settings = tuner.task.pinned;
    settings.emplace_back("train.micro_batch=2");
    auto const plain = tuner.plan(settings);
    // Twice the micro-batch nearly fits, and a budget promises to close the gap.
    tuner.task.machine.memory = plain.need.device + plain.need.device / 10;
    tuner.task.goes_on = [](int, Candidate const*) { return false; };
    auto const tuning = tuner.run();
    REQUIRE(tuning.plans == 1);
    REQUIRE(tuning.fitting.size() == 1);
    CHECK(tuning.fitting[0].step_seconds <= plain.step_seconds);
  }

  TEST_CASE("more effort plans more, and ends with nothing slower") {
    Tuner tuner;
    tuner.task.ranks = 4;
    auto const usual = tuner.run();
    tuner.task.effort = 1.5;
    auto const wider = tuner.run();
    CHECK(wider.plans >= usual.plans);
    CHECK(wider.fitting.at(0).step_seconds <= usual.fitting.at(0).step_seconds);
  }

  TEST_CASE("the waits of a profile are taken off the kernels' times") {
    constexpr double launch = 3e-6;
    constexpr double round_trip = 8e-6;
    std::vector<KernelSample> samples(9, {"tiny", {1, 8}, launch + round_trip});
    samples.push_back({"large", {1e9, 1e6}, 1e-3 + round_trip});
    auto const flowing = 9 * launch + 1e-3;
    remove_round_trips(samples, {flowing + 10 * round_trip, flowing, 10});
    CHECK(fit_launch(samples) == doctest::Approx(launch).scale(0));
    CHECK(samples.back().seconds == doctest::Approx(1e-3).scale(0));
  }

  TEST_CASE("fitted rates give back the times of a machine that follows them") {
    constexpr double launch = 2e-6;
    Curve const products{{{32, 2e10}, {256, 8e10}}};
    Curve const bandwidth{{{1, 1e10}}};
    std::vector<KernelSample> samples(4, {"tiny", {1, 8}, launch});
    auto const add = [&](std::string const& kernel, KernelWork const& work, double speed) {
      samples.push_back({kernel, work, launch + roofline_seconds(work, products, bandwidth) / speed,
                         kernel == "outside_product"});
    };
    for (double const side : {32, 64, 128, 256}) {
      KernelWork const product{2 * side * side * side, 12 * side * side};
      add("outside_product", product, 1);
      add("linear_attention", product, 0.5);
      add("add", {side * side * side, 12 * side * side * side}, 1);
      add("exp", {side * side * side, 12 * side * side * side}, 0.25);
    }
    CHECK(fit_launch(samples) == launch);
    auto const fitted_bandwidth = fit_bandwidth(samples, launch);
    auto rates = fit_rates(samples, launch, fitted_bandwidth);
    CHECK(rates.peak == doctest::Approx(8e10));
    for (auto const& sample : std::span(samples).subspan(4)) {
      auto const speed = rates.kernels.try_emplace(sample.kernel, 1).first->second;
      CHECK(launch + roofline_seconds(sample.work, rates.products, fitted_bandwidth) / speed ==
            doctest::Approx(sample.seconds).epsilon(0.01).scale(0));
    }
  }
}

}  // namespace keel::test
