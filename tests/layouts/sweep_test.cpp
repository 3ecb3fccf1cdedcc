#include "sweep.hpp"

#include <doctest/doctest.h>

#include "../support/command.hpp"

namespace keel::test {

TEST_SUITE("mpi.layout_sweep") {
  TEST_CASE("seeded combinations match one rank, also with a resume in another layout") {
    std::vector<std::string> families = {"llama", "gpt2", "bert", "qwen", "qwen2"};
    auto const ranks = World::all().size();
    if (ranks > 1) families.insert(families.end(), {"llama", "gpt2", "bert", "qwen", "qwen2"});
    // Fewer ranks have few meshes, so they leave the derived families to the larger jobs.
    if (ranks >= 4) {
      families.insert(families.end(),
                      {"qwen3", "mistral", "gemma3_text", "phi3", "smollm3", "olmo2", "granite",
                       "roberta", "mixtral", "qwen3_moe", "olmoe", "granitemoe"});
    }
    sweep({families});
  }
}

TEST_SUITE("command.layout_sweep") {
  TEST_CASE("the sweep passes on eight ranks") {
    auto const result = RunningCommand({std::filesystem::read_symlink("/proc/self/exe"),
                                        "-ts=mpi.layout_sweep", "--list-passed"},
                                       {.ranks = 8, .timeout = 900})
                            .wait();
    INFO(result.out, result.err);
    CHECK(result.status == 0);
    CHECK(occurrences(result.out, "PASSED ") > 0);
  }
}

}  // namespace keel::test
