#include <doctest/doctest.h>

#include "plan/box.hpp"
#include "planning.hpp"

namespace keel::test {

TEST_SUITE("plan.mesh") {
  TEST_CASE("the tensor axis is innermost, and data takes the ranks left over") {
    auto const job =
        job_of(small_llama({"parallel={tensor: {degree: 2}, pipeline: {degree: 2}}"}), 12);
    REQUIRE(job.mesh.degrees() == std::vector{2, 3, 2});
    CHECK(job.mesh.axes[0].layout->name == "pipeline");
    CHECK(job.mesh.axes[2].layout->name == "tensor");
    CHECK(job.mesh.coordinates(9) == std::vector{1, 1, 1});
    CHECK(job.mesh.rank_at({1, 2, 0}) == 10);
  }

  TEST_CASE("degrees that do not fit the ranks are refused") {
    CHECK_THROWS_WITH_AS(job_of(small_llama({"parallel.tensor.degree=2"}), 3),
                         doctest::Contains("a multiple of 2 ranks, but the job has 3"), InputError);
    CHECK_THROWS_WITH_AS(job_of(small_llama({"parallel.data.degree=2"}), 4),
                         doctest::Contains("needs 2 ranks, but the job has 4"), InputError);
  }

  TEST_CASE("a rank's share is split only as a pipeline needs") {
    auto const sizes = [](std::vector<std::string> const& overrides, int ranks) {
      auto const batching = job_of(small_llama(overrides), ranks).batching;
      return Shape{batching.per_rank, batching.all_ranks, batching.micro_batches};
    };
    CHECK(sizes({"train.batch=12"}, 2) == Shape{6, 12, 1});
    CHECK(sizes({"train.batch=7"}, 3) == Shape{3, 9, 1});
    CHECK(sizes({"train.batch=7", "train.micro_batch=2"}, 3) == Shape{2, 6, 2});
    CHECK(sizes({"train.batch=12", "parallel.pipeline.degree=2"}, 4) == Shape{3, 6, 2});
    CHECK(sizes({"train.batch=7", "parallel.pipeline.degree=2"}, 2) == Shape{1, 1, 7});
  }

  TEST_CASE("windows are even to within one, and nest from the outside in") {
    Placements const twice{Placement::split(1), Placement::split(1)};
    CHECK(box_of({5, 11}, twice, {{2, 3}, {0, 0}}) == Box{{0, 0}, {5, 2}});
    CHECK(box_of({5, 11}, twice, {{2, 3}, {1, 0}}) == Box{{0, 6}, {5, 2}});
    CHECK(box_of({5, 11}, twice, {{2, 3}, {1, 2}}) == Box{{0, 10}, {5, 1}});
  }

  TEST_CASE("a piece's runs are its stretches of the whole tensor") {
    Shard const shard{.whole = {3, 4, 5}, .box = {{0, 1, 0}, {3, 2, 5}}, .begin = 7, .count = 20};
    Shape runs;
    for_each_run(shard, 1, 15, [&](auto global, auto local, auto length) {
      runs.insert(runs.end(), {global, local, length});
    });
    CHECK(runs == Shape{13, 0, 2, 25, 2, 10, 45, 12, 3});
  }

  TEST_CASE("every element of every weight and slot has exactly one owner") {
    for (auto const* optimizer : {"optimizer.name=adamw", "optimizer.name=muon"}) {
      for (auto const* zero :
           {"parallel.data.zero=0", "parallel.data.zero=1", "parallel.data.zero=3"}) {
        CAPTURE(std::string(optimizer) + " " + zero);
        Compiler const compiler(job_of(small_llama({optimizer, zero, "parallel.tensor.degree=2",
                                                    "parallel.pipeline.degree=2"}),
                                       12));
        std::map<std::pair<int, std::string>, std::vector<int>> owners;
        for (int rank = 0; rank < 12; ++rank) {
          for (auto const& shard : compiler.program(rank).state) {
            auto& counts = owners[{shard.parameter, shard.slot}];
            counts.resize(elements(shard.whole));
            for_each_run(shard, 0, shard.owner ? shard.count : 0,
                         [&](auto global, auto, auto length) {
                           for (auto i = global; i < global + length; ++i) ++counts[i];
                         });
          }
        }
        CHECK(owners.size() >= 2 * compiler.job().graph.parameters.size());
        for (auto const& [name, counts] : owners) CHECK(counts == std::vector(counts.size(), 1));
      }
    }
  }
}

}  // namespace keel::test
