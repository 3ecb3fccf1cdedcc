// Faults that other trainers shipped.

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "../support/scenario.hpp"

namespace keel::test {
namespace {

constexpr float ignored = -100;

/// Its logits are its input, so that a test can give each token the loss that it wants.
TrainerSetup two_classes(std::vector<std::string> const& overrides) {
  return {.spec = R"(
            data: {seq_len: 9}
            train: {batch: 2}
            optimizer: {name: adamw, lr: 0.1, weight_decay: 0.1}
          )",
          .overrides = overrides,
          .model = R"(
            inputs:
              x: {dtype: float, shape: [batch, seq, 2]}
              labels: {dtype: int32, shape: [batch, seq]}
            nodes:
              head: {op: linear, in: x, features: 2}
              loss: {op: cross_entropy, in: [head, labels]}
            loss: loss
          )",
          .weights = {{"head.weight", {1, 0, 0, 1}}}};
}

Example tokens_of_loss(double loss, int counted) {
  Example example;
  for (int token = 0; token < 9; ++token) {
    example["x"].push_back(0);
    example["x"].push_back(static_cast<float>(std::log(std::exp(loss) - 1)));
    example["labels"].push_back(token < counted ? 0 : ignored);
  }
  return example;
}

/// The first `size` ranks, on those ranks.
void on_ranks(int size, std::function<void(World const&)> const& work) {
  auto const world = World::all();
  auto const part = world.split(world.rank() < size ? 0 : 1);
  if (world.rank() < size) work(part);
  world.barrier();
}

}  // namespace

TEST_SUITE("mpi.scenarios") {
  TEST_CASE("the loss is a mean over tokens, not over micro-batches or ranks") {
    for (auto const& world : {World::self(), World::all()}) {
      for (std::string const micro_batch : {"null", "1"}) {
        auto setup = two_classes({"train.micro_batch=" + micro_batch});
        setup.examples = [](std::int64_t, std::int64_t example) {
          return example == 0 ? tokens_of_loss(4, 1) : tokens_of_loss(2, 9);
        };
        auto const outcome = train(setup, world);
        CHECK(outcome.losses[0] == doctest::Approx(2.2).epsilon(1e-6));
        CHECK(outcome.states[0].counted == 10);
        // The second logit's gradient is its probability, 1 - exp(-loss), times its input.
        auto const term = [](double loss) {
          return (1 - std::exp(-loss)) * std::log(std::exp(loss) - 1);
        };
        CHECK(outcome.gradients.at("head.weight")[3] ==
              doctest::Approx((term(4) + 9 * term(2)) / 10).epsilon(1e-5));
      }
    }
  }

  TEST_CASE("a rank whose labels are all ignored changes nothing") {
    auto setup = two_classes({"train.batch=4", "optimizer.name=sgd"});
    setup.examples = [](std::int64_t, std::int64_t example) {
      return tokens_of_loss(1 + static_cast<double>(example), example < 2 ? 0 : 3);
    };
    auto const outcome = train(setup, World::all());
    CHECK(outcome.losses[0] == doctest::Approx(3.5));
    CHECK(matches(outcome.gradients, train(setup, World::self()).gradients));
  }

  TEST_CASE("a step whose labels are all ignored makes no NaN and no update") {
    for (std::string const precision : {"fp32", "fp16"}) {
      auto setup = two_classes({"train.precision=" + precision, "parallel.data.zero=1"});
      setup.examples = [](std::int64_t, std::int64_t) { return tokens_of_loss(2, 0); };
      auto const outcome = train(setup, World::all(), 2);
      CHECK(outcome.losses == std::vector<double>{0, 0});
      CHECK(outcome.states[1].skip == 1);
      CHECK(outcome.states[1].gradient_norm == 0);
      CHECK(outcome.states[1].loss_scale == outcome.states[0].loss_scale);
      CHECK(bit_equal(outcome.weights, outcome.first_weights));
    }
  }

  TEST_CASE("an infinite gradient on one rank makes all ranks skip the step") {
    for (std::string const precision : {"fp32", "bf16", "fp16"}) {
      for (std::string const zero : {"0", "2"}) {
        INFO(precision, ", zero ", zero);
        auto setup = two_classes(
            {"train.batch=4", "train.precision=" + precision, "parallel.data.zero=" + zero});
        setup.examples = [](std::int64_t step, std::int64_t example) {
          auto tokens = tokens_of_loss(2, 9);
          if (step == 2 && example == 3) tokens["x"][1] = INFINITY;
          return tokens;
        };
        Trainer trainer(setup, World::all());
        auto const first = trainer.step();
        auto const weights = trainer.weights();
        auto const slots = trainer.slots();

        auto const skipped = trainer.step();
        CHECK(skipped.skip == 1);
        CHECK(bit_equal(trainer.weights(), weights));
        CHECK(bit_equal(trainer.slots(), slots));
        CHECK(first.loss_scale == (precision == "fp16" ? 65536 : 1));
        CHECK(skipped.loss_scale == (precision == "fp16" ? 32768 : 1));

        auto const third = trainer.step();
        CHECK(third.updates == 2);
        CHECK(std::isfinite(third.loss));
      }
    }
  }

  TEST_CASE("two stages with gradient norms 3 and 4 are both clipped by 0.2") {
    // With x = 1 and y = 11.5, the loss (b·a·x - y)² has the gradients b and a.
    TrainerSetup setup{.spec = R"(
        train: {batch: 2}
        optimizer: {name: sgd, lr: 1, clip_norm: 1}
      )",
                       .model = R"(
        inputs: {x: {dtype: float, shape: [batch, 1]}, y: {dtype: float, shape: [batch, 1]}}
        blocks:
          gain: {in: [x], nodes: {by: {op: linear, in: x, features: 1}}, out: by}
        nodes:
          a: {block: gain, in: x}
          b: {block: gain, in: a}
          loss: {op: mse, in: [b, y]}
        loss: loss
      )",
                       .weights = {{"a.by.weight", {4}}, {"b.by.weight", {3}}}};
    setup.examples = [](std::int64_t, std::int64_t) { return Example{{"x", {1}}, {"y", {11.5}}}; };
    on_ranks(2, [&](World const& world) {
      auto const outcome =
          train(setup.with({"parallel.pipeline.degree=" + std::to_string(world.size())}), world);
      CHECK(outcome.program.gradients.size() * world.size() == 2);
      CHECK(outcome.states[0].gradient_norm == doctest::Approx(5));
      CHECK(outcome.weights.at("a.by.weight")[0] == doctest::Approx(4 - 0.6));
      CHECK(outcome.weights.at("b.by.weight")[0] == doctest::Approx(3 - 0.8));
    });
  }

  TEST_CASE("tied and replicated weights count once in the norm") {
    TrainerSetup const setup{.spec = R"(
      model: {from: llama, with: {vocab: 19, hidden: 16, ffn: 24, layers: 4, heads: 4, tied: true}}
      data: {seq_len: 6}
      train: {batch: 4}
      optimizer: {name: sgd, lr: 0.5, clip_norm: 0.1}
    )"};
    auto const world = World::all();
    auto const alone = train(setup, World::self());
    for (std::string const axis : {"pipeline", "tensor"}) {
      INFO(axis);
      auto const outcome = train(
          setup.with({"parallel." + axis + ".degree=" + std::to_string(std::min(world.size(), 2))}),
          world);
      CHECK(outcome.states[0].gradient_norm == doctest::Approx(norm_of(alone.gradients)));
      CHECK(norm_of(difference(outcome.weights, outcome.first_weights)) ==
            doctest::Approx(0.05).epsilon(1e-5));
    }
  }
}

}  // namespace keel::test
