#include <doctest/doctest.h>

#include "same_answer.hpp"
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

}  // namespace

TEST_SUITE("mpi.layout_sweep") {
  TEST_CASE("families with recurrent layers match one rank") {
    sweep({.families = {"qwen3_5_text", "qwen3_5_moe_text"},
           .overrides = {first_of_two, "model.with.head_dim=8", "model.with.value_dim=5"}});
    sweep({.families = {"lfm2"}, .overrides = {first_of_two, "model.with.conv_bias=true"}});
  }
}

TEST_SUITE("mpi.recurrent") {
  TEST_CASE(
      "recurrent layers give the padded answer packed, with shared starts and on context ranks") {
    auto const ranks = World::all().size();
    std::string const two = ranks > 1 ? "2" : "1";
    for (std::string const family : {"qwen3_5_text", "lfm2"}) {
      TrainerSetup const padded{
          .spec = "{train: {batch: 6, micro_batch: 3}, optimizer: {name: sgd, lr: 0.1}}",
          .overrides = {"model={from: " + family +
                            ", with: {vocab: 29, hidden: 16, heads: 2, ffn: 24, layers: 2}}",
                        first_of_two, "data={pack: false, seq_len: 71}"},
          .examples = of_any_length};
      for (std::vector<std::string> layout : std::vector<std::vector<std::string>>{
               {"data.share_starts=true", "parallel.tensor={sequence: true, degree: " + two + "}"},
               {"recompute.name=full", "parallel.context.degree=" + two}}) {
        layout.emplace_back("data.pack=true");
        auto const pair = check_same_answer(padded, layout, ranks);
        if (World::all().rank() == 0) CHECK_FALSE(pair.parallel.program.plan().extents.empty());
      }
    }
  }
}

}  // namespace keel::test
