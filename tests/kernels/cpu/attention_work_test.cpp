#include "kernels/cpu/attention_work.hpp"

#include <doctest/doctest.h>

#include <algorithm>

using namespace keel;

TEST_SUITE("kernels.attention_work") {
  TEST_CASE("one example with nine heads keeps 64 threads busy, in both directions") {
    Attention const problem{.batch = 1,
                            .queries = 1024,
                            .keys = 1024,
                            .heads = 9,
                            .kv_heads = 3,
                            .head_dim = 64,
                            .visibility = {.causal = true}};
    for (bool const backward : {false, true}) {
      std::vector<std::int64_t> busy(64);
      std::int64_t total = 0;
      for (auto const& task : attention_tasks(problem, cpu::passages_of(problem), backward, 64)) {
        for (int head = 0; head < 9; ++head)
          *std::min_element(busy.begin(), busy.end()) += task.cost;
        total += 9 * task.cost;
      }
      CHECK(total * 10 >= *std::max_element(busy.begin(), busy.end()) * 64 * 9);
    }
    CHECK(attention_tasks(problem, cpu::passages_of(problem), true, 8).size() == 1);
  }
}
