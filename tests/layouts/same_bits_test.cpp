#include "same_bits.hpp"

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <cmath>
#include <keel/random.hpp>

#include "../plan/planning.hpp"
#include "../support/refusal.hpp"
#include "../support/scenario.hpp"
#include "../support/skip.hpp"
#include "sweep.hpp"

namespace keel::test {
namespace {

TrainerSetup const tiny{
    "{model: {from: llama, with: {vocab: 30, hidden: 24, heads: 2, ffn: 40, layers: 4, tied: true, "
    "attention_dropout: 0.1}}, data: {train: {random: 99}, seq_len: 12}, "
    "train: {steps: 9, batch: 9, leaf: 2, same_bits: true}, "
    "optimizer: {lr: 0.01, clip_norm: 0.5}}"};

/// All ranks with sharded state, and then one fewer.
void check_on_data_ranks(TrainerSetup const& setup) {
  auto const ranks = World::all().size();
  check_same_bits_across(setup, {{"parallel.data={zero: 2, bucket: 9KiB}"}, ranks},
                         {{"parallel.data.zero=1"}, std::max(ranks - 1, 1)});
}

}  // namespace

TEST_SUITE("mpi.same_bits") {
  TEST_CASE("seeded combinations under AdamW give one rank's hash, with a resume on other ranks") {
    sweep({.families = {"llama", "gpt2", "mixtral", "bert", "qwen2", "olmoe"}, .same_bits = true});
  }

  TEST_CASE("so do other optimizers, their state in 8 bits, and padded leaves") {
    for (std::string const setting :
         {"optimizer.name=muon", "optimizer.state=int8", "optimizer.lazy=true"}) {
      CAPTURE(setting);
      sweep({.families = {"gpt2"}, .overrides = {setting}, .same_bits = true});
    }
  }

  TEST_CASE("so do the objectives") {
    for (std::string const name : {"dpo", "kto"}) {
      CAPTURE(name);
      sweep({.families = {"qwen2"}, .overrides = {"objective=" + name}, .same_bits = true});
    }
  }

  TEST_CASE("so does an outside optimizer that sums over whole parameters") {
    check_on_data_ranks(tiny.with({load_fixture("trust_ratio"), "optimizer.name=trust_ratio"}));
  }

  TEST_CASE("so do short rows, which leave leaves empty, and share their starts") {
    auto setup = tiny.with({"train.batch=16", "model.with.attention_dropout=0"});
    setup.adjust = [](Job& job) { job.share_starts = true; };
    setup.examples = [](std::int64_t step, std::int64_t example) {
      RandomStream const stream(0, step, 0);
      auto const length = 3 + stream.bits(12, example) % (step % 2 == 0 ? 2 : 6);
      Example made{{"input_ids", std::vector(12, 1.0F)},
                   {"labels", std::vector<float>(12, ignored_label)}};
      for (std::size_t i = 2; i < length; ++i) {
        made["input_ids"][i] = static_cast<float>(stream.bits(i, example) % 30);
        made["labels"][i] = static_cast<float>(stream.bits(20 + i, example) % 30);
      }
      return made;
    };
    check_on_data_ranks(setup);
  }

  TEST_CASE("so do a weight that stages share, a cut before a bias and a node of weights alone") {
    if (World::all().size() < 2) return skip("it needs two ranks");
    TrainerSetup const setup{.spec = "{train: {batch: 7, leaf: 2}}", .model = R"(
inputs:
  x: {dtype: float, shape: [batch, 300]}
  y: {dtype: float, shape: [batch, 300]}
blocks:
  pair:
    in: [h]
    nodes:
      one: {op: linear, in: h, features: 300, bias: true}
      two: {op: linear, in: one, features: 300, bias: true}
    out: two
nodes:
  w: {op: parameter, shape: [300, 300]}
  squashed: {op: tanh, in: w}
  a: {op: matmul, in: [x, squashed]}
  b: {op: matmul, in: [a, w]}
  c: {op: matmul, in: [b, w]}
  layers: {block: pair, in: c, repeat: 1}
  loss: {op: mse, in: [layers, y]}
loss: loss
)"};
    check_same_bits_across(setup, {{"parallel.pipeline={degree: 2, chunks: 3}"}, 2},
                           {{}, World::all().size()});
  }
}

TEST_SUITE("plan.same_bits") {
  TEST_CASE("the key changes no more than rounding") {
    auto const plain =
        train(tiny.with({"train.same_bits=false", "train.leaf=null"}), World::self());
    auto const keyed = train(tiny, World::self());
    CHECK(matches(keyed.gradients, plain.gradients));
    CHECK(keyed.losses[0] == doctest::Approx(plain.losses[0]).epsilon(1e-6));
    CHECK(keyed.states[0].gradient_norm ==
          doctest::Approx(plain.states[0].gradient_norm).epsilon(1e-6));
  }

  TEST_CASE(
      "the norm holds over the whole range of floats, and a step that is not finite is skipped") {
    Trainer trainer(tiny, World::self());
    auto const step_with = [&](float value) {
      double elements = 0;
      auto const state = trainer.step([&](Engine& engine) {
        for (auto const& shard : engine.program().gradients) {
          engine.write(shard, 0, std::vector(shard.count, value));
          elements += static_cast<double>(shard.count);
        }
      });
      return std::pair(state, std::sqrt(elements) * std::abs(value) * state.unscale);
    };
    for (float const value : {0.0F, 1.4e-45F, -3e-20F, 0.7F, 3.4e38F}) {
      auto const [state, norm] = step_with(value);
      CHECK(std::abs(state.gradient_norm - norm) <= 1e-6 * norm);
      CHECK(state.skip == 0);
    }
    for (float const value : {INFINITY, NAN}) CHECK(step_with(value).first.skip == 1);
  }

  TEST_CASE("a leaf has 1,024 to 2,048 tokens, whatever the ranks and the micro-batch") {
    auto const leaf = [](int batch, int seq_len, int ranks) {
      return job_of(tiny.with({"train.leaf=null", "train.micro_batch=1",
                               fmt::format("train.batch={}", batch),
                               fmt::format("data.seq_len={}", seq_len)}),
                    ranks)
          .batching.per_rank;
    };
    CHECK(leaf(64, 256, 1) == 4);
    CHECK(leaf(64, 256, 32) == 4);
    CHECK(leaf(48, 256, 3) == 6);
    CHECK(leaf(6, 4096, 1) == 1);
    CHECK(leaf(5, 12, 2) == 5);
  }

  TEST_CASE("what would change the bits is refused by name") {
    auto const check = [](std::vector<std::string> const& settings, std::string const& part) {
      check_refused([&] { Compiler const compiler(job_of(tiny.with(settings), 2)); }, part);
    };
    for (std::string const axis : {"tensor", "context", "expert"}) {
      check({"model.from=mixtral", "model.with.kv_heads=2", "parallel." + axis + ".degree=2"},
            "train.same_bits cannot hold under parallel." + axis);
    }
    check({"train.attention=fast"}, "cannot hold under train.attention: fast");
    check({"train.same_bits=false"}, "train.leaf has an effect only");
  }
}

}  // namespace keel::test
