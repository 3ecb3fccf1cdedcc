#include <doctest/doctest.h>
#include <fmt/core.h>

#include "../plan/planning.hpp"
#include "same_answer.hpp"

namespace keel::test {

TEST_SUITE("mpi.pipeline_loop") {
  TEST_CASE("a pipeline whose steady state is a loop matches one rank") {
    auto const ranks = World::all().size();
    if (ranks == 1) return;
    auto const setup = small_llama({"train.batch=61", "model.with.attention_dropout=0.2"});
    for (auto const* schedule : {"1f1b", "zero_bubble"}) {
      for (int const chunks : {1, 2}) {
        auto const [plain, parallel] = check_same_answer(
            setup,
            {fmt::format("parallel.pipeline={{degree: 2, chunks: {}, schedule: {}}}", chunks,
                         schedule),
             "train.micro_batch=1", "parallel.data.zero=3",
             chunks == 1 ? "recompute={name: full, offload: host}" : "recompute.name=none"},
            ranks, 1);
        if (World::all().rank() > 0) continue;
        auto const loop = parallel.program.plan().loop;
        CHECK(loop.count > 1);
        CHECK(!loop.buffers.empty());
      }
    }
  }
}

}  // namespace keel::test
