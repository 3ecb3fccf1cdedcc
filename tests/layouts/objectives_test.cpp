#include <doctest/doctest.h>
#include <fmt/core.h>

#include "../support/temp_dir.hpp"
#include "sweep.hpp"

namespace keel::test {

TEST_SUITE("mpi.layout_sweep") {
  TEST_CASE("preferences match one rank") {
    // A pair's gradient is the difference of two that are nearly equal. In 16 bits, so much of it
    // is rounding that no fault could be told from it.
    sweep({.families = {"mixtral"},
           .overrides = {"objective={name: dpo, loss: [sigmoid, ipo]}", "train.precision=fp32"}});
    for (std::string const name : {"dpo", "simpo", "orpo", "kto", "reward"}) {
      CAPTURE(name);
      sweep({.families = {"qwen2"}, .overrides = {"objective=" + name, "train.precision=fp32"}});
    }
  }

  TEST_CASE("distillation from another family matches one rank") {
    TempDir const dir;
    auto const add_teacher = [&](TrainerSetup& setup, int vocab, int /*seq_len*/) {
      auto const teacher = fmt::format(
          "{{extends: gemma3_text, with: {{vocab: {}, hidden: 16, heads: 12, kv_heads: 12, "
          "head_dim: 2, ffn: 20, layers: 3}}}}",
          vocab + 2);
      setup.overrides.push_back("objective={name: distill, teacher: " +
                                dir.write("teacher.yaml", teacher).string() + "}");
    };
    sweep({.families = {"llama", "gpt2"}, .adapt = add_teacher});
  }

  TEST_CASE("the encoders' tasks match one rank") {
    for (std::string const head : {"regression", "multi_label", "tokens"}) {
      CAPTURE(head);
      sweep({.families = {"bert"}, .overrides = {"model.with.head=" + head}});
    }
  }
}

}  // namespace keel::test
