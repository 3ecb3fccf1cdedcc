#include "plan/verify/verify.hpp"

#include <doctest/doctest.h>

#include <algorithm>

#include "plan/access.hpp"
#include "planning.hpp"

namespace keel::test {
namespace {

/// Sound plans of two ranks, for a test to plant a fault in.
struct Plans {
  explicit Plans(std::vector<std::string> const& overrides)
      : compiler(job_of(small_llama(overrides), 2)) {
    for (int rank = 0; rank < 2; ++rank) plans.push_back(compiler.program(rank).plan());
    verify();
  }

  void verify() const {
    verify_communication({0, 1}, compiler.job().mesh,
                         [&](int rank) { return Program{{plans[rank]}}; });
    for (auto const& plan : plans) verify_memory(plan);
  }

  int find(int rank, Collective::Kind kind) const {
    auto const& all = plans[rank].instructions;
    auto const found = std::find_if(all.begin(), all.end(), [&](Instruction const& instruction) {
      auto const* collective = std::get_if<Collective>(&instruction.action);
      return collective != nullptr && collective->kind == kind;
    });
    REQUIRE(found != all.end());
    return static_cast<int>(found - all.begin());
  }

  int wait_for(int rank, int instruction) const {
    for (int index = instruction;; ++index) {
      auto const* wait = std::get_if<Wait>(&plans[rank].instructions.at(index).action);
      if (wait != nullptr && wait->instruction == instruction) return index;
    }
  }

  Collective& first(int rank, Collective::Kind kind) {
    return std::get<Collective>(plans[rank].instructions[find(rank, kind)].action);
  }

  Compiler compiler;
  std::vector<Plan> plans;
};

using Kind = Collective::Kind;

}  // namespace

TEST_SUITE("plan.verify") {
  TEST_CASE("collectives that differ in size, dtype or kind") {
    Plans planted({"parallel.tensor.degree=2"});
    auto& collective = planted.first(1, Kind::all_reduce);
    SUBCASE("size") { --collective.counts[0]; }
    SUBCASE("dtype") { collective.dtype = DType::bf16; }
    SUBCASE("kind") { collective.kind = Kind::all_gather; }
    CHECK_THROWS_WITH(planted.verify(), doctest::Contains("rank 0 starts the all_reduce of"));
  }

  TEST_CASE("two ranks that both send") {
    Plans planted({"parallel.pipeline.degree=2"});
    planted.first(1, Kind::receive).kind = Kind::send;
    CHECK_THROWS_WITH(planted.verify(), doctest::Contains("but rank 1 the send of"));
  }

  TEST_CASE("a collective that one rank never starts") {
    Plans cut_short({"parallel.data.zero=1"});
    cut_short.plans[1].instructions.resize(cut_short.find(1, Kind::reduce_scatter));
    CHECK_THROWS_WITH(cut_short.verify(),
                      doctest::Contains("deadlock:\n  rank 0 is at the reduce_scatter"));
  }

  TEST_CASE(
      "two axes that ranks start in different orders, which only independent streams survive") {
    auto const mesh = job_of(small_llama({"parallel.tensor.degree=2"}), 4).mesh;
    auto const verify = [&](std::vector<int> const& first_axis_of_rank) {
      verify_communication({0, 1, 2, 3}, mesh, [&](int rank) {
        auto const first = first_axis_of_rank[rank];
        return Program{{Plan{.instructions = {{Collective{.axis = first, .counts = {1}}},
                                              {Collective{.axis = 1 - first, .counts = {1}}},
                                              {Wait{0}},
                                              {Wait{1}}}}}};
      });
    };
    CHECK_NOTHROW(verify({0, 0, 0, 0}));
    CHECK_THROWS_WITH(verify({0, 1, 1, 0}), doctest::Contains("the plan would deadlock"));
  }

  TEST_CASE("the shipped schedules get through with blocking starts, beside other axes") {
    for (std::string const schedule : {"1f1b", "zero_bubble"}) {
      for (std::string const chunks : {"1", "2"}) {
        auto const setup = small_llama(
            {"parallel.pipeline={degree: 3, schedule: " + schedule + ", chunks: " + chunks + "}",
             "parallel.tensor={degree: 2, sequence: true}", "parallel.data.zero=3",
             "train.batch=14", "train.micro_batch=1"});
        CHECK_NOTHROW(Compiler(job_of(setup, 12)).verify());
      }
    }
  }

  TEST_CASE("a loop that ends otherwise than it began") {
    Plans planted({"parallel.pipeline.degree=2", "train.batch=40", "train.micro_batch=1"});
    auto& loop = planted.plans[0].loop;
    REQUIRE(loop.buffers.size() > 1);
    SUBCASE("a buffer is not carried") {
      loop.buffers.pop_back();
      CHECK_THROWS_WITH(planted.verify(), doctest::Contains("does not carry"));
    }
    SUBCASE("two buffers change places") {
      std::swap(loop.buffers[0].after, loop.buffers[1].after);
      CHECK_THROWS_WITH(planted.verify(), doctest::Contains("the plan is unsound: the loop"));
    }
    SUBCASE("a stage runs an iteration too few") {
      --loop.count;
      CHECK_THROWS_AS(planted.verify(), std::runtime_error);
    }
  }

  TEST_CASE("a read before its wait") {
    Plans planted({"parallel.data.zero=1"});
    auto& instructions = planted.plans[0].instructions;
    auto const wait = planted.wait_for(0, planted.find(0, Kind::all_gather));
    std::swap(instructions[wait], instructions[wait + 1]);
    CHECK_THROWS_WITH(planted.verify(),
                      doctest::Contains("touches bucket 0 weights before the wait"));
  }

  TEST_CASE("buffers that overlap, and an access past a buffer's end") {
    Plans planted({});
    auto& buffers = planted.plans[0].buffers;
    auto& last = *std::find_if(buffers.rbegin(), buffers.rend(),
                               [](auto const& b) { return b.part == Part::activations; });
    SUBCASE("overlap") {
      last.offset = 0;
      CHECK_THROWS_WITH(planted.verify(), doctest::Contains("alive together and overlap"));
    }
    SUBCASE("end") {
      --last.bytes;
      CHECK_THROWS_WITH(planted.verify(), doctest::Contains("reaches outside its buffer"));
    }
  }
}

}  // namespace keel::test
