#include <doctest/doctest.h>

#include <algorithm>

#include "plan/packing/packing.hpp"
#include "same_answer.hpp"

namespace keel::test {
namespace {

constexpr int length = 13;

/// Examples of 1 to 12 tokens. Those of equal parity have the same first 6, some of which count.
Example alike(std::int64_t step, std::int64_t example) {
  auto const tokens = static_cast<int>(1 + (5 * example + 7 * step) % 12);
  Example row{{"input_ids", std::vector<float>(length)}, {"labels", std::vector(length, -100.0F)}};
  for (int i = 0; i < tokens; ++i) {
    row["input_ids"][i] = static_cast<float>((3 * i + (i < 6 ? example % 2 : example)) % 29);
    if (i >= tokens / 3) row["labels"][i] = static_cast<float>((i * i + example) % 29);
  }
  return row;
}

TrainerSetup sharing(std::string const& family, std::string const& with = "") {
  return {.spec = "{train: {batch: 8, micro_batch: 4}, optimizer: {name: sgd, lr: 0.1}}",
          .overrides = {"model={from: " + family +
                            ", with: {vocab: 29, hidden: 16, heads: 2, ffn: 24, layers: 2" + with +
                            "}}",
                        "data={pack: false, share_starts: true, seq_len: 13}"},
          .examples = alike};
}

}  // namespace

TEST_SUITE("mpi.shared_starts") {
  TEST_CASE("a start that is computed once gives the loss and gradients of the padded step") {
    auto const ranks = World::all().size();
    std::string const two = ranks > 1 ? "2" : "1";
    for (auto const& setup : {sharing("llama"), sharing("gpt2", ", dropout: 0"),
                              sharing("llama").with({"model.lora={rank: 2, alpha: 1}"}),
                              sharing("llama").with({"train.precision=bf16"})}) {
      for (std::vector<std::string> layout : std::vector<std::vector<std::string>>{
               {"parallel.data.zero=3", "train.micro_batch=2",
                "recompute={name: full, offload: host}"},
               {"parallel.tensor={sequence: true, degree: " + two + "}"},
               {"parallel.pipeline.degree=" + two}}) {
        layout.emplace_back("data.pack=true");
        auto const pair = check_same_answer(setup, layout, ranks);
        if (World::all().rank() > 0) continue;
        CHECK(std::ranges::count(pair.parallel.program.plan().extents, Extent::distinct,
                                 &PlannedExtent::follows) > 0);
      }
    }
  }
}

TEST_SUITE("layouts.shared_starts") {
  TEST_CASE("layers run once on a shared start, and attention on every token") {
    // The first step has 8, 6, 4 and 2 tokens of one start, and 1, 11, 9 and 7 of another.
    for (auto const& [kernel, expected] : {std::pair{"embedding", 8 + 15}, {"attention", 2 * 48}}) {
      std::int64_t rows = 0;
      auto setup = sharing("llama").with({"data.pack=true", "train.micro_batch=8"});
      setup.extend = [&rows, name = kernel](Registry& registry) {
        auto& entry = dynamic_cast<Catalog&>(registry).kernels.at(name);
        entry = [inner = entry, &rows](Launch const& launch) {
          rows += launch.inputs[0].type.shape[1];
          inner(launch);
        };
      };
      train(setup, World::self());
      CHECK(rows == expected);
    }
  }

  TEST_CASE("with dropout each example keeps its own start, and the note says why") {
    Trainer const trainer(sharing("gpt2", ", dropout: 0.1").with({"data.pack=true"}),
                          World::self());
    CHECK_FALSE(trainer.compiler().packing()->shares_starts);
    CHECK(trainer.compiler().notes().at(0).find("as dropout does") != std::string::npos);
  }
}

}  // namespace keel::test
