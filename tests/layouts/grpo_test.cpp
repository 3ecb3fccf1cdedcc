#include <doctest/doctest.h>

#include "sweep.hpp"

// The step that trains on completions. tests/tools/grpo_test.cpp has whole runs on several ranks.

namespace keel::test {

TEST_SUITE("mpi.layout_sweep") {
  TEST_CASE("the loss of grpo matches one rank") {
    // Without sampling, every layout takes it.
    auto const only_train = [](TrainerSetup& setup, int /*vocab*/, int /*seq_len*/) {
      setup.adjust = [](Job& job) { job.decoding = {}; };
    };
    std::string const grpo = "objective={name: grpo, samples: 2, max_tokens: 3, rewards: exact";
    sweep({.families = {"llama", "mixtral"},
           .overrides = {grpo + "}", "train.precision=fp32"},
           .adapt = only_train});
    sweep({.families = {"qwen2"},
           .overrides = {grpo + ", beta: 0.1, temperature: 1.5}", "train.precision=fp32"},
           .adapt = only_train});
  }
}

}  // namespace keel::test
