#include <doctest/doctest.h>
#include <fmt/core.h>

#include <keel/plugin.hpp>
#include <map>

#include "../plan/planning.hpp"
#include "step_by_step.hpp"

namespace keel::test {
namespace {

/// Has a second axis that takes its own examples, and on which the MLPs' weights may be split.
TrainerSetup with_second_axis(std::vector<std::string> const& overrides) {
  auto setup = small_llama({"model.with.layers=2", "train.batch=11", "train.micro_batch=1",
                            "optimizer={name: adamw, lr: 0.1, eps: 1, clip_norm: 0.5}"})
                   .with(overrides);
  setup.extend = [](Registry& registry) {
    auto const arrange = [](LayoutProblem const& problem) {
      AxisLayout layout{.joins_storage = true};
      for (auto const& tensor : problem.tensors) {
        if (problem.options["mlp"].boolean() && keel::matches("*.mlp.*", tensor.name))
          layout.placements[tensor.name] = Placement::split(0);
      }
      return layout;
    };
    registry.add(LayoutDef{.name = "second",
                           .options = {{"mlp", OptionType::boolean, false}},
                           .depth = 25,
                           .splits_batch = true,
                           .arrange = arrange});
  };
  return setup;
}

RankSummary first_rank(TrainerSetup const& setup, int ranks) {
  return summarize(Compiler(job_of(setup, ranks))).ranks.at(0);
}

std::int64_t state_bytes(RankSummary const& rank) {
  return rank.parts[static_cast<int>(Part::optimizer_state)];
}

TrainerSetup with_muon() {
  return with_second_axis({"model.with.layers=1", "train.batch=16", "train.micro_batch=2",
                           "optimizer={name: muon, lr: 0.02}"});
}

}  // namespace

TEST_SUITE("plan.bucket_axes") {
  TEST_CASE("state is sharded over every axis that joins in") {
    auto const setup = with_second_axis({"model.with.hidden=256", "parallel.data.zero=1"});
    CHECK(state_bytes(first_rank(setup.with({"parallel.second.degree=2"}), 8)) ==
          state_bytes(first_rank(setup, 8)));
  }

  TEST_CASE("hybrid sharding holds a group's share, and sums across groups once a step") {
    auto const setup = small_llama(
        {"optimizer.name=adamw", "train.batch=64", "train.micro_batch=1", "parallel.data.zero=3"});
    auto const hybrid = first_rank(setup.with({"parallel.data.shard_degree=4"}), 16);
    CHECK(state_bytes(hybrid) == state_bytes(first_rank(setup, 4)));
    std::int64_t crossing = 0;
    for (auto const& row : hybrid.traffic) {
      if (row.axis != "replica" || row.label == "totals") continue;
      CHECK(row.kind == "all_reduce");
      CHECK(row.calls == 1);
      crossing += row.bytes;
    }
    CHECK(crossing == doctest::Approx(state_bytes(hybrid) / 2).epsilon(0.02));
  }

  TEST_CASE("a group that does not divide the data axis is refused") {
    CHECK_THROWS_WITH_AS(job_of(small_llama({"parallel.data={zero: 3, shard_degree: 4}"}), 6),
                         doctest::Contains("has 6 ranks (6 / 4 is not whole). Use 1, 2, 3 or 6."),
                         InputError);
  }

  TEST_CASE("each whole matrix is updated by one rank, and the ranks share them evenly") {
    Compiler const compiler(job_of(
        small_llama({"optimizer.name=muon", "parallel.tensor.degree=2", "parallel.data.zero=1"}),
        4));
    std::map<std::string, int> updates;
    for (int rank = 0; rank < 4; ++rank) {
      auto const counts = count_kernels(compiler.program(rank).plan());
      CHECK(counts.by_kernel.at("muon") == 7);
      for (auto const& [label, calls] : counts.by_label) {
        if (label.ends_with("proj.weight:update")) updates[label] += calls;
      }
    }
    CHECK(updates.size() == 4 * 7);
    for (auto const& entry : updates) CHECK(entry.second == 1);
  }
}

TEST_SUITE("mpi.bucket_axes") {
  TEST_CASE("two axes that share the state, or one that only replicates it, match one rank") {
    if (World::all().size() != 4) return;
    for (int zero = 0; zero <= 3; ++zero) {
      for (auto const* axis : {"parallel.second.degree=2", "parallel.second={degree: 2, mlp: true}",
                               "parallel.data.shard_degree=2"}) {
        check_same_answer(with_second_axis({}),
                          {fmt::format("parallel.data={{zero: {}, bucket: 9KiB}}", zero), axis}, 4);
      }
    }
  }

  TEST_CASE("whole matrices move between layouts of several axes") {
    if (World::all().size() != 4) return;
    check_same_answer_across(with_muon(), {{"parallel={data: {zero: 3}, second: {degree: 2}}"}, 4},
                             {{"parallel.tensor.degree=4", "optimizer.offload=disk"}, 4});
    check_same_answer_across(
        with_muon(), {{"parallel={tensor: {degree: 2}, second: {degree: 2, mlp: true}}"}, 4},
        {{"parallel.data={zero: 2, shard_degree: 2}"}, 4});
  }
}

}  // namespace keel::test
