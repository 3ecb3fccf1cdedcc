#include <doctest/doctest.h>

#include <algorithm>

#include "same_answer.hpp"

// A loss on sums over each example's tokens, as preferences have.
namespace keel::test {
namespace {

/// Two groups of labelled tokens after a prompt, of uneven lengths.
std::function<Example(std::int64_t, std::int64_t)> grouped(int length) {
  return [length](std::int64_t step, std::int64_t example) {
    auto const tokens = length - static_cast<int>((5 * example + step) % 7);
    Example row{{"input_ids", std::vector<float>(length)},
                {"labels", std::vector(length, -100.0F)},
                {"groups", std::vector(length, -100.0F)}};
    for (int i = 0; i < tokens; ++i) {
      row["input_ids"][i] = static_cast<float>((3 * i + (i < 4 ? 0 : example)) % 29);
      if (i < 2) continue;
      row["labels"][i] = static_cast<float>((i * i + example) % 29);
      row["groups"][i] = i < 2 * tokens / 3 ? 0 : 1;
    }
    return row;
  };
}

TrainerSetup summing_model(int vocab, int length, std::string const& loss = "apart") {
  return {.spec = "{train: {batch: 7, micro_batch: 2}, optimizer: {name: sgd, lr: 0.1}}",
          .overrides = {"data={pack: false, seq_len: " + std::to_string(length) + "}"},
          .model = "with: {vocab: " + std::to_string(vocab) + R"(}
task: generic
inputs:
  input_ids: {dtype: int32, shape: [batch, seq]}
  labels: {dtype: int32, shape: [batch, seq]}
  groups: {dtype: int32, shape: [batch, seq]}
blocks:
  layer:
    in: [x]
    nodes:
      heads: {op: linear, in: x, features: [2, 4], split: column}
      mixed: {op: attention, in: [heads, heads, heads], causal: true}
      out: {op: linear, in: mixed, features: 8, split: row}
      sum: {op: add, in: [x, out]}
    out: sum
nodes:
  embed: {op: embedding, in: input_ids, rows: 29, features: 8}
  layers: {block: layer, in: embed, repeat: 2}
  norm: {op: rms_norm, in: layers}
  head: {op: linear, in: norm, features: vocab, split: column}
  each: {op: cross_entropy, in: [head, labels]}
  sums: {op: sum_tokens, in: [each, groups], groups: 2}
  small: {op: scale, in: sums, factor: )" +
                   std::to_string(0.3 / length) + R"(}
  apart: {op: square, in: small}
loss: )" + loss + "\n",
          .examples = grouped(length)};
}

}  // namespace

TEST_SUITE("mpi.reducer") {
  TEST_CASE("sums over tokens give the padded answer on every layout") {
    auto const ranks = World::all().size();
    std::string const two = ranks > 1 ? "2" : "1";
    for (auto const* loss : {"apart", "{pairs: apart, tokens: each}"}) {
      for (std::vector<std::string> layout : std::vector<std::vector<std::string>>{
               {"parallel.data.zero=3", "recompute={name: full, offload: host}"},
               {"parallel.tensor={sequence: true, degree: " + two + "}"},
               {"parallel.context.degree=" + two},
               {"parallel.pipeline={schedule: zero_bubble, degree: " + two + "}",
                "train.micro_batch=1"}}) {
        layout.emplace_back("data.pack=true");
        layout.emplace_back(loss[0] == '{' ? "data.share_starts=true" : "data.share_starts=false");
        auto const pair = check_same_answer(summing_model(29, 13, loss), layout, ranks);
        if (World::all().rank() == 0) CHECK_FALSE(pair.parallel.program.plan().extents.empty());
      }
    }
  }
}

TEST_SUITE("layouts.reducer") {
  TEST_CASE("a head is replayed only if its gradients wait for the sums") {
    CHECK(train(summing_model(29, 13), World::self()).kernels.replays.contains("head"));
    CHECK(train(summing_model(29, 13, "each\nmetrics: {apart: apart}"), World::self())
              .kernels.replays.empty());
  }

  TEST_CASE("logits before a sum are never held whole, and give the gradients of whole ones") {
    constexpr std::int64_t vocab = 9000;
    auto const setup = summing_model(vocab, 300).with({"train.batch=2"});
    auto whole = setup;
    whole.extend = [](Registry& registry) {
      dynamic_cast<Catalog&>(registry).ops.at("softmax_terms").loss.wide_scores = false;
    };
    auto const reference = train(whole, World::self());
    for (auto const* pack : {"data.pack=false", "data.pack=true"}) {
      auto const looped = train(setup.with({pack}), World::self());
      CHECK(matches(looped.gradients, reference.gradients));
      for (auto const& plan : looped.program.plans) {
        auto const largest = std::ranges::max(plan.buffers, {}, [](Buffer const& buffer) {
          return buffer.persistent ? 0 : buffer.bytes;
        });
        CHECK(largest.bytes <= 256 * vocab * 4);
      }
    }
  }
}

}  // namespace keel::test
