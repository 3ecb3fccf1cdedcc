#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "../support/refusal.hpp"
#include "../support/skip.hpp"
#include "../support/texts.hpp"
#include "device/runtime.hpp"

namespace keel::test {
namespace {

constexpr std::int64_t length = 24;

TrainerSetup model(std::string const& from, std::string const& more = "") {
  return {.spec = "model: {from: " + from +
                  ", with: {vocab: 300, hidden: 16, ffn: 24, layers: 2, heads: 4" + more +
                  "}}\ndata: {seq_len: 24}\ntrain: {batch: 1}\noptimizer: {name: sgd, lr: 0.1}"};
}

TrainerSetup model_file(std::string const& mixer) {
  return {.spec = "data: {seq_len: 24}\ntrain: {batch: 1}", .model = R"(
task: causal_lm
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

/// A tenth of the ids stop a text, so that slots come free at odd times.
Generation uneven(std::vector<int> const& lengths, std::int64_t samples, std::int64_t max_tokens) {
  Generation asked{.samples = samples, .max_tokens = max_tokens, .seed = 3, .step = 2};
  for (int const count : lengths)
    asked.prompts.push_back({some_ids(count, count), std::ssize(asked.prompts)});
  for (Token id = 0; id < 300; id += 10) asked.stop_tokens.push_back(id);
  return asked;
}

void check_against_whole_texts(Trainer const& trainer, Generation const& asked,
                               std::vector<Completion> const& written) {
  REQUIRE(std::ssize(written) == std::ssize(asked.prompts) * asked.samples);
  for (std::size_t i = 0; i < written.size(); ++i) {
    auto const& [ids, logprobs, finished] = written[i];
    CHECK(finished == (std::ranges::count(asked.stop_tokens, ids.back()) > 0));
    CHECK((finished || std::ssize(ids) == asked.max_tokens));
    auto const anew = logprobs_anew(trainer, asked.prompts[i / asked.samples].ids, ids, length);
    CHECK(matches({{"logprobs", logprobs}}, {{"logprobs", anew}}));
  }
}

std::vector<Tokens> ids_of(std::span<Completion const> completions) {
  std::vector<Tokens> all;
  for (auto const& completion : completions) all.push_back(completion.ids);
  return all;
}

/// Has `see` look at each call of a kernel, after it has run.
TrainerSetup watching(TrainerSetup setup, std::string const& kernel, Kernel const& see) {
  setup.extend = [kernel, see](Registry& registry) {
    auto& entry = dynamic_cast<Catalog&>(registry).kernels.at(kernel);
    entry = [inner = entry, see](Launch const& launch) {
      inner(launch);
      see(launch);
    };
  };
  return setup;
}

}  // namespace

TEST_SUITE("run.generator") {
  TEST_CASE("in slots, each token has the log-probability that its whole text gives it") {
    for (auto const& setup :
         {model("llama", ", kv_heads: 2"), model("gpt2", ", dropout: 0.1"),
          model("bert", ", causal: true"),
          model("gemma3_text", ", kv_heads: 2, head_dim: 4, window: 7"),
          model("olmoe", ", experts: 4, active_experts: 2"),
          model("gpt_oss", ", kv_heads: 2, experts: 4, window: 7"),
          model("deepseek_v3", ", experts: 4, groups: 2, value_dim: 6"),
          model("qwen3", ", kv_heads: 2, head_dim: 4").with({"model.lora={rank: 2, dora: true}"}),
          model("gpt_oss", ", kv_heads: 2, experts: 4, active_experts: 2, window: 5"),
          model("deepseek_v3",
                ", experts: 4, active_experts: 2, query_rank: 6, kv_rank: 4, value_dim: 6"),
          model("gemma4_text",
                ", kv_heads: 2, head_dim: 8, window: 5, shared_layers: 1, sliding: [false, false]"),
          model_file("{op: attention, in: [heads, heads, heads], causal: true, window: 5}")}) {
      INFO(setup.spec, setup.model);
      Trainer const trainer(writing(setup, {3, length, 8, 50}), World::self());
      // The last two outgrow what the model sees.
      auto const asked = uneven({11, 1, 2, 22, 30}, 2, 5);
      check_against_whole_texts(trainer, asked, generate(trainer.engine(), asked));
    }
  }

  TEST_CASE("a completion depends on its keys, and not on the slots or on its neighbours") {
    auto const setup = model("llama", ", kv_heads: 2");
    auto asked = uneven({9, 1, 14, 3, 6}, 5, 8);
    Trainer const roomy(writing(setup, decoding_for(5, 5, 14, 8)), World::self());
    auto const all = ids_of(generate(roomy.engine(), asked));
    CHECK(std::set(all.begin(), all.end()).size() > 20);
    for (Decoding const sizes :
         {Decoding{1, length, 1, length}, {2, length, 5, length}, {7, length, 3, 40}}) {
      Trainer const tight(writing(setup, sizes), World::self());
      CHECK(ids_of(generate(tight.engine(), asked)) == all);
    }
    asked.prompts = {asked.prompts[2]};
    auto const alone = ids_of(generate(roomy.engine(), asked));
    CHECK(alone == std::vector(all.begin() + 10, all.begin() + 15));
    for (auto* const key : {&asked.step, &asked.prompts[0].number}) {
      ++*key;
      CHECK(ids_of(generate(roomy.engine(), asked)) != alone);
      --*key;
    }
    ++asked.seed;
    CHECK(ids_of(generate(roomy.engine(), asked)) != alone);
  }

  TEST_CASE("a prompt runs once for its samples, and a kept text not again") {
    std::int64_t tokens = 0;
    auto const count = [&](Launch const& launch) { tokens += launch.inputs[0].type.shape[1]; };
    Trainer const trainer(writing(watching(model("llama"), "embedding", count), {3, length, 8, 30}),
                          World::self());
    Generation asked{.prompts = {{some_ids(15)}}, .samples = 7, .max_tokens = 4};
    generate(trainer.engine(), asked);
    CHECK(std::exchange(tokens, 0) == 14 + 7 * 4);

    Tokens cached;
    asked.samples = 1;
    asked.cached = &cached;
    auto const first = generate(trainer.engine(), asked).at(0);
    auto& ids = asked.prompts[0].ids;
    ids.insert(ids.end(), {first.ids[0], first.ids[1], first.ids[2] + 1, 5});
    tokens = 0;
    auto const second = generate(trainer.engine(), asked);
    CHECK(tokens == 2 + 3);
    check_against_whole_texts(trainer, asked, second);
  }

  TEST_CASE("sampling sees each step's weights, and its cache takes no memory of its own") {
    auto const setup = model("llama").with({"train.batch=4"});
    Trainer trainer(writing(setup, {2, length, 8, 30}), World::self());
    Trainer plain(setup, World::self());
    CHECK(trainer.program().arenas.device == plain.program().arenas.device);
    auto const asked = uneven({5, 9}, 2, 4);
    for (int step = 0; step < 2; ++step) {
      trainer.step();
      plain.step();
      check_against_whole_texts(plain, asked, generate(trainer.engine(), asked));
    }
    CHECK(bit_equal(trainer.weights(), plain.weights()));
  }

  TEST_CASE("a model that mixes positions in its own way gets no cache, and is told why") {
    auto setup = model_file("{op: mean, in: heads, axes: [1], keep_dims: true}");
    Decoding const sizes{1, length, length, length};
    check_refused([&] { Trainer(writing(setup, sizes), World::self()); },
                  "mixed does not have one entry for each token");
    Trainer const whole(setup, World::self());
    setup.adjust = [&](Job& job) {
      job.purpose = Purpose::decode;
      job.decoding = sizes;
    };
    auto asked = uneven({30, 26}, 2, 3);
    check_against_whole_texts(whole, asked,
                              generate(Trainer(setup, World::self()).engine(), asked));
  }

  TEST_CASE("logits that are not finite, and ids that the model lacks, are errors") {
    auto setup = writing(model("llama"), {2, length, 8, 30});
    setup.weights = {{"norm.weight", std::vector(16, NAN)}};
    Trainer const trainer(setup, World::self());
    CHECK_THROWS_WITH(generate(trainer.engine(), uneven({3}, 1, 2)),
                      "the model's logits are not finite; its training may have diverged");
    check_refused([&] { generate(trainer.engine(), {.prompts = {{{1, 300}}}}); }, "has 300 ids");
  }
}

TEST_SUITE("mpi.generator") {
  TEST_CASE("ranks write what one would, however they store the weights and share the prompts") {
    auto const world = World::all();
    auto const setup = writing(model("llama").with({"train.batch=4", "parallel.data.bucket=1KiB"}),
                               {3, length, 8, 50});
    auto const all = uneven({9, 1, 14, 3}, 2, 6);
    Trainer alone(setup, World::self());
    alone.step();
    auto const expected = generate(alone.engine(), all);
    // Rank 0 has most prompts, and the ranks after the second have none.
    auto own = all;
    std::erase_if(own.prompts, [&](Prompt const& prompt) {
      return (prompt.number == 2 ? 1 % world.size() : 0) != world.rank();
    });
    for (int const zero : {0, 1, 2, 3}) {
      Trainer trainer(setup.with({"parallel.data.zero=" + std::to_string(zero)}), world);
      trainer.step();
      auto const written = generate(trainer.engine(), own);
      CHECK(written.size() == 2 * own.prompts.size());
      for (std::size_t i = 0; i < written.size(); ++i) {
        auto const& wanted = expected[2 * own.prompts[i / 2].number + i % 2];
        CHECK(written[i].ids == wanted.ids);
        CHECK(matches({{"logprobs", written[i].logprobs}}, {{"logprobs", wanted.logprobs}}));
      }
    }
  }

  TEST_CASE("a layout that divides the model is refused by name") {
    Trainer const trainer(model("olmoe", ", experts: 4, active_experts: 2"), World::self());
    for (std::string const axis : {"tensor", "pipeline", "expert"}) {
      Experiment const divided({trainer.experiment().spec().resolved.with(
                                   "parallel", Value::map({{axis, Value::map({{"degree", 2}})}}))},
                               shared_catalog());
      auto job = divided.job(2, this_target());
      job.decoding = {2, length, 8, 30};
      check_refused([&] { Compiler{job}; }, "parallel." + axis + " divides the model");
    }
  }

  TEST_CASE("on a CPU, sampling and training give each token the same bits") {
    if (this_target().kind != Target::Kind::cpu)
      return skip("a GPU's products follow their shapes");
    using Scored = std::pair<Token, float>;
    auto const world = World::all();
    // Wide and long enough for several slabs of a product, and several blocks of keys.
    auto const wide = [](std::string const& family, std::string const& more = "") {
      return model(family, more)
          .with({"model.with.hidden=64", "model.with.ffn=272", "data.seq_len=210", "train.batch=12",
                 "data.pack=true", "data.share_starts=true", "parallel.data.zero=3"});
    };
    auto const llama = wide("llama", ", kv_heads: 2");
    auto const mixture = wide("olmoe", ", experts: 4, active_experts: 2");
    for (auto const& setup :
         {llama, llama.with({"data.pack=false", "data.share_starts=false", "train.micro_batch=1"}),
          llama.with({"model.lora={rank: 3}", "train.precision=bf16"}),
          llama.with({"model.lora={rank: 3, dora: true}", "model.quantize=nf4"}),
          wide("gpt2", ", dropout: 0"),
          wide("gemma3_text", ", kv_heads: 1, head_dim: 20, window: 37"), mixture,
          mixture.with({"model.lora={rank: 2}"}), wide("qwen3_5_text", ", kv_heads: 2"),
          wide("lfm2"), wide("gpt_oss", ", kv_heads: 2, experts: 4, active_experts: 2, window: 37"),
          wide("deepseek_v3", ", experts: 4, active_experts: 2, value_dim: 20")}) {
      INFO(setup.spec, setup.overrides.back());
      std::vector<Scored> trained;
      auto const record = [&](Launch const& launch) {
        auto const* const labels = static_cast<Token const*>(launch.inputs[1].data);
        auto const* const losses = static_cast<float const*>(launch.outputs[0].data);
        for (std::int64_t i = 0; i < elements(launch.outputs[0].type.shape); ++i) {
          if (labels[i] != ignored_label) trained.emplace_back(labels[i], -losses[i]);
        }
      };
      Trainer const trainer(writing(watching(setup, "cross_entropy", record), {9, 210, 70, 400}),
                            world);
      auto const asked = uneven({187, 1, 30}, 4, 12);
      auto const written = generate(trainer.engine(), asked);
      std::vector<Scored> sampled;
      std::vector<LabelledText> texts;
      for (auto const& [ids, logprobs, finished] : written) {
        auto& text =
            texts.emplace_back(LabelledText{asked.prompts[texts.size() / 4].ids, ids.size()});
        text.ids.insert(text.ids.end(), ids.begin(), ids.end());
        for (std::size_t i = 0; i < ids.size(); ++i) sampled.emplace_back(ids[i], logprobs[i]);
      }
      feed_texts(trainer, texts);
      trainer.engine().compute_gradients({.step = 1, .examples = 12});
      std::ranges::sort(sampled);
      std::ranges::sort(trained);
      CHECK(std::ranges::includes(sampled, trained));
      auto const counts = world.all_gather(trained.size());
      CHECK(std::accumulate(counts.begin(), counts.end(), std::size_t{0}) == sampled.size());
    }
  }
}

}  // namespace keel::test
