#include "run/sample/predictor.hpp"

#include <doctest/doctest.h>

#include <cmath>

#include "../support/trainer.hpp"
#include "graph/key_value_cache.hpp"
#include "run/sample/sampling.hpp"

namespace keel::test {
namespace {

constexpr std::int64_t length = 40;

TrainerSetup model(std::string const& from, std::string const& more = "") {
  return {.spec = "model: {from: " + from +
                  ", with: {vocab: 300, hidden: 16, ffn: 24, layers: 2, heads: 4, init_std: 0.3" +
                  more + "}}\ndata: {seq_len: 40}\ntrain: {batch: 1}"};
}

TrainerSetup model_file(std::string const& mixer) {
  return {.spec = "data: {seq_len: 40}\ntrain: {batch: 1}", .model = R"(
task: causal_lm
init: {normal: 0.5}
inputs:
  input_ids: {dtype: int32, shape: [batch, seq]}
  labels: {dtype: int32, shape: [batch, seq]}
nodes:
  x: {op: embedding, in: input_ids, rows: 300, features: 12}
  heads: {op: reshape, in: x, shape: [batch, seq, 3, 4]}
  mixed: )" + mixer + R"(
  y: {op: add, in: [heads, mixed]}
  logits: {op: linear, in: y, features: 300}
  loss: {op: cross_entropy, in: [logits, labels]}
loss: loss
logits: logits
)"};
}

Tokens text(int count, int from = 0) {
  Tokens ids;
  for (int i = from; i < from + count; ++i) ids.push_back((i * i * 7 + 3) % 256);
  return ids;
}

std::string obstacle_of(Trainer const& trainer) {
  return obstacle_to_caching(trainer.experiment().example_graph());
}

}  // namespace

TEST_SUITE("run.predictor") {
  TEST_CASE("with a cache, the logits are those of running the whole text") {
    for (auto const& setup :
         {model("llama", ", kv_heads: 2"), model("gpt2", ", dropout: 0.1"),
          model("bert", ", causal: true"),
          model("gemma3_text", ", kv_heads: 2, head_dim: 4, window: 7"),
          model("olmoe", ", experts: 4, active_experts: 2"),
          model("qwen3", ", kv_heads: 2, head_dim: 4").with({"model.lora={rank: 2}"}),
          model_file("{op: attention, in: [heads, heads, heads], causal: true, window: 5}")}) {
      INFO(setup.spec, setup.model);
      Trainer const trainer(setup, World::self());
      REQUIRE(obstacle_of(trainer) == "");
      Predictor whole(trainer.experiment(), length, 0);
      for (std::int64_t const part : {1, 8}) {
        Predictor cached(trainer.experiment(), length, part);
        auto changed = text(20);
        changed[11] = 1;
        // A prompt, single tokens, the same again, another ending, all of it, and a moved window.
        for (auto const& ids :
             {text(19), text(20), text(21), text(21), changed, text(length), text(length, 1)}) {
          INFO("parts of ", part, ", ", ids.size(), " tokens");
          CHECK(matches({{"logits", cached.next(ids)}}, {{"logits", whole.next(ids)}}));
        }
      }
    }
  }

  TEST_CASE("a model that mixes positions in its own way gets no cache, and is told why") {
    Trainer const trainer(model_file("{op: mean, in: heads, axes: [1], keep_dims: true}"),
                          World::self());
    CHECK(obstacle_of(trainer) == "mixed does not have one entry for each token");
    CHECK(Predictor(trainer.experiment(), length).next(text(9)) ==
          Predictor(trainer.experiment(), length, 0).next(text(9)));
  }

  TEST_CASE("top-p keeps the fewest likeliest tokens whose chances reach it") {
    std::vector<float> const logits = {std::log(0.15F), std::log(0.5F), std::log(0.05F),
                                       std::log(0.3F)};
    std::vector<int> counts(4);
    for (int i = 0; i < 4000; ++i) ++counts[draw_token(logits, {.top_p = 0.7}, i)];
    CHECK(counts[0] + counts[2] == 0);
    CHECK(std::abs(counts[1] - 2500) < 130);
    for (int i = 0; i < 50; ++i) CHECK(draw_token(logits, {.top_p = 0.01}, i) == 1);
  }
}

}  // namespace keel::test
