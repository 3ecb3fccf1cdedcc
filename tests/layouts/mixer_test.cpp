#include <doctest/doctest.h>

#include <cmath>

#include "../support/scenario.hpp"
#include "../support/texts.hpp"
#include "same_answer.hpp"

// What an op from outside gets by its traits, through the manual's example.
namespace keel::test {
namespace {

constexpr int length = 13;

/// Examples of 1 to 12 tokens. Those of equal parity begin alike.
Example ragged(std::int64_t step, std::int64_t example) {
  auto const tokens = static_cast<int>(1 + (5 * example + 7 * step) % 12);
  Example row{{"input_ids", std::vector<float>(length)}, {"labels", std::vector(length, -100.0F)}};
  for (int i = 0; i < tokens; ++i) {
    row["input_ids"][i] = static_cast<float>((3 * i + (i < 5 ? example % 2 : example)) % 29);
    if (i >= tokens / 3) row["labels"][i] = static_cast<float>((i * i + example) % 29);
  }
  return row;
}

TrainerSetup averaging_model() {
  return {.spec = "{train: {batch: 8, micro_batch: 2}, optimizer: {name: sgd, lr: 0.1}}",
          .overrides = {load_fixture("moving_average"),
                        "model.from=" +
                            (source_dir() / "docs/examples/moving_average_model.yaml").string(),
                        "data={pack: false, seq_len: 13}"},
          .examples = ragged};
}

}  // namespace

TEST_SUITE("mpi.mixer") {
  TEST_CASE("an outside mixer gives the padded answer packed, and on context ranks") {
    auto const ranks = World::all().size();
    std::string const two = ranks > 1 ? "2" : "1";
    std::string const more = ranks > 2 ? "2" : "1";
    for (std::vector<std::string> layout : std::vector<std::vector<std::string>>{
             {"parallel.data.zero=3"},
             {"parallel.context.degree=" + two},
             {"parallel.context.degree=" + two,
              "parallel.tensor={sequence: true, degree: " + more + "}"}}) {
      layout.emplace_back("data.pack=true");
      auto const pair = check_same_answer(averaging_model(), layout, ranks);
      if (World::all().rank() == 0) CHECK_FALSE(pair.parallel.program.plan().extents.empty());
    }
  }
}

TEST_SUITE("layouts.mixer") {
  TEST_CASE("an outside mixer samples in slots, and starts again if a kept text goes back") {
    auto const setup = averaging_model().with({"train={batch: 1, micro_batch: 1}"});
    Trainer const whole(setup, World::self());
    Trainer const trainer(writing(setup, {3, length, 4, 40}), World::self());
    auto const check = [&](Generation const& asked) {
      auto const written = generate(trainer.engine(), asked);
      for (std::size_t i = 0; i < written.size(); ++i) {
        auto const& prompt = asked.prompts[i / asked.samples].ids;
        CHECK(matches({{"logprobs", written[i].logprobs}},
                      {{"logprobs", logprobs_anew(whole, prompt, written[i].ids, length)}}));
      }
    };
    check({.prompts = {{{5, 9, 2, 7, 7, 1}, 0}, {{4}, 1}, {{5, 9}, 2}},
           .samples = 2,
           .max_tokens = 4});
    Tokens cached;
    for (auto const& ids : {Tokens{5, 9, 2, 7, 7, 1}, Tokens{5, 9, 2, 7, 7, 1, 3},
                            Tokens{5, 9, 2, 7, 7, 1, 3}, Tokens{5, 9, 4}, Tokens{5, 9, 4, 8}})
      check({.prompts = {{ids}}, .cached = &cached});
  }

  TEST_CASE("another plan of a training job sees each step's weights, in the same arena") {
    auto setup = averaging_model().with({"train={batch: 1, micro_batch: 1}"});
    setup.adjust = [](Job& job) { job.other_purposes = {Purpose::predict}; };
    Trainer trainer(setup, World::self());
    auto const& program = trainer.program();
    REQUIRE(program.plans.back().name == "predict");
    CHECK(program.arenas.device == program.plan().arenas.device);

    trainer.step();
    auto const loss = trainer.evaluate()[0];
    trainer.engine().predict({.examples = 1});
    auto const logits = trainer.engine().gather_logits(1);
    auto const labels = ragged(2, 0)["labels"];
    double sum = 0;
    int counted = 0;
    for (std::size_t token = 0; token < labels.size(); ++token) {
      if (labels[token] < 0) continue;
      double total = 0;
      for (std::size_t id = 0; id < 256; ++id) total += std::exp(logits[token * 256 + id]);
      sum += std::log(total) - logits[token * 256 + static_cast<std::size_t>(labels[token])];
      ++counted;
    }
    CHECK(sum / counted == doctest::Approx(loss).epsilon(1e-5));
  }
}

}  // namespace keel::test
