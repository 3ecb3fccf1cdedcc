#include <doctest/doctest.h>

#include "same_answer.hpp"
#include "step_by_step.hpp"
#include "sweep.hpp"

namespace keel::test {
namespace {

constexpr auto first_of_two = "model.with.recurrent='[i % 2 == 0 for i in range(layers)]'";

/// Examples of 1 to 70 tokens, which begin alike.
Example of_any_length(std::int64_t step, std::int64_t example) {
  constexpr int length = 71;
  auto const tokens = static_cast<int>(1 + (31 * example + 7 * step) % 70);
  Example row{{"input_ids", std::vector<float>(length)}, {"labels", std::vector(length, -100.0F)}};
  for (int i = 0; i < tokens; ++i) {
    row["input_ids"][i] = static_cast<float>((3 * i + (i < 6 ? 0 : example)) % 29);
    if (i >= tokens / 3) row["labels"][i] = static_cast<float>((i * i + example) % 29);
  }
  return row;
}

TrainerSetup padded(std::string const& family) {
  return {.spec = "{train: {batch: 6, micro_batch: 3}, optimizer: {name: sgd, lr: 0.1}}",
          .overrides = {"model={from: " + family +
                            ", with: {vocab: 29, hidden: 16, heads: 2, ffn: 24, layers: 2}}",
                        first_of_two, "data={pack: false, seq_len: 71}"},
          .examples = of_any_length};
}

}  // namespace

TEST_SUITE("mpi.layout_sweep") {
  TEST_CASE("families with recurrent layers match one rank") {
    // A text's first token recalls (q · k) v, which the norm turns into a step at q · k = 0. Over
    // several layers, 16 bits then round away a fifth of the gradient, which leaves nothing to
    // compare.
    auto const smooth = [](TrainerSetup& setup, int /*vocab*/, int /*seq_len*/) {
      setup = setup.with({"model.with.eps=0.01", "train.precision=fp32"});
    };
    sweep({.families = {"qwen3_5_text", "qwen3_5_moe_text"},
           .overrides = {first_of_two, "model.with.head_dim=8", "model.with.value_dim=5"},
           .adapt = smooth});
    sweep({.families = {"lfm2"}, .overrides = {first_of_two, "model.with.conv_bias=true"}});
  }
}

TEST_SUITE("mpi.recurrent") {
  TEST_CASE("recurrent layers in bf16, whose rates stay in fp32, match one rank") {
    auto const ranks = World::all().size();
    std::string const two = ranks > 1 ? "2" : "1";
    check_same_answer_across(
        padded("qwen3_5_text")
            .with({"train.precision=bf16", "model.with.eps=0.01", "train.steps=3"}),
        {{"data.pack=true", "parallel.tensor.degree=" + two}, ranks},
        {{"parallel.data.zero=3"}, ranks});
  }

  TEST_CASE(
      "recurrent layers give the padded answer packed, with shared starts and on context ranks") {
    auto const ranks = World::all().size();
    std::string const two = ranks > 1 ? "2" : "1";
    for (std::string const family : {"qwen3_5_text", "lfm2"}) {
      for (std::vector<std::string> layout : std::vector<std::vector<std::string>>{
               {"data.share_starts=true", "parallel.tensor={sequence: true, degree: " + two + "}"},
               {"recompute.name=full", "parallel.context.degree=" + two}}) {
        layout.emplace_back("data.pack=true");
        auto const pair = check_same_answer(padded(family), layout, ranks);
        if (World::all().rank() == 0) CHECK_FALSE(pair.parallel.program.plan().extents.empty());
      }
    }
  }
}

}  // namespace keel::test
