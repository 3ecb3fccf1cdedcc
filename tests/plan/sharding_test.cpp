#include <doctest/doctest.h>

#include "planning.hpp"

namespace keel::test {
namespace {

RankSummary first_rank(std::vector<std::string> const& overrides, int ranks) {
  return summarize(Compiler(job_of(small_llama(overrides), ranks))).ranks.at(0);
}

/// What one more layer adds to the traffic, which leaves out the embedding and the head.
Traffic traffic_of_a_layer(std::vector<std::string> overrides, std::string const& kind) {
  auto const of_activations = [&](int layers) {
    overrides.push_back("model.with.layers=" + std::to_string(layers));
    auto const rank = first_rank(overrides, 2);
    auto const all = total_traffic(rank, kind);
    auto const buckets = total_traffic(rank, kind, "bucket");
    return Traffic{.calls = all.calls - buckets.calls,
                   .sent_bytes = all.sent_bytes - buckets.sent_bytes};
  };
  auto const two = of_activations(2);
  auto const three = of_activations(3);
  return {.calls = three.calls - two.calls, .sent_bytes = three.sent_bytes - two.sent_bytes};
}

std::string placement_of(Compiler const& compiler, std::string const& tensor) {
  for (auto const& placed : compiler.placements()) {
    if (placed.tensor == tensor) return to_string(placed.placements.back());
  }
  return "no such tensor";
}

}  // namespace

TEST_SUITE("plan.sharding") {
  TEST_CASE("a layer costs four all-reduces, or the same bytes scattered and gathered") {
    for (std::string const model : {"llama", "qwen", "qwen2", "gpt2", "bert"}) {
      CAPTURE(model);
      std::vector<std::string> overrides{
          "model={from: " + model + ", with: {vocab: 50, hidden: 32, heads: 4}}",
          "parallel.tensor.degree=2"};
      std::int64_t const activation = 4 * 12 * 32 * 4;
      auto const reduced = traffic_of_a_layer(overrides, "all_reduce");
      CHECK(reduced.calls == 4);
      CHECK(reduced.sent_bytes == 4 * activation);
      CHECK(traffic_of_a_layer(overrides, "all_gather").calls == 0);

      overrides.emplace_back("parallel.tensor.sequence=true");
      CHECK(traffic_of_a_layer(overrides, "all_reduce").calls == 0);
      CHECK(traffic_of_a_layer(overrides, "all_gather").sent_bytes == 2 * activation);
      CHECK(traffic_of_a_layer(overrides, "reduce_scatter").sent_bytes == 2 * activation);
    }
  }

  TEST_CASE("placements follow from the hints") {
    Compiler const compiler(
        job_of(small_llama({"parallel.tensor={degree: 2, sequence: true}"}), 2));
    CHECK(placement_of(compiler, "layers.1.self_attn.attend") == "split(2)");
    CHECK(placement_of(compiler, "layers.1.mixed") == "split(1)");
    CHECK(placement_of(compiler, "layers.1.input_layernorm.weight") == "replicated");
    CHECK(placement_of(compiler, "lm_head") == "split(2)");
  }

  TEST_CASE("the logits are neither gathered nor ever whole") {
    for (int const degree : {1, 2}) {
      Compiler const compiler(job_of(
          small_llama({"model.with.vocab=50257", "data.seq_len=1024", "train.batch=64",
                       "model.with.layers=1", "parallel.tensor.degree=" + std::to_string(degree)}),
          degree));
      auto const program = compiler.program(0);
      std::int64_t const chunk = 256 * 50257 * 4;
      for (auto const& plan : program.plans) {
        std::int64_t largest = 0;
        for (auto const& buffer : plan.buffers) largest = std::max(largest, buffer.bytes);
        CHECK(largest > chunk / 4);
        CHECK(largest <= chunk);
      }
      // 64 × 1024 × 50257 logits: past 2^31, and counted all the same.
      CHECK(compiler.flops() > 6.0 * 64 * 1024 * 50257 * 32);
      CHECK(total_traffic(summarize(program, compiler.job().mesh), "all_gather").sent_bytes ==
            (degree - 1) * 64 * 1024 * 2 * 4);
    }
  }

  TEST_CASE("a message past 2^31 bytes keeps its size") {
    auto const rank = first_rank({"model.with.vocab=20000000"}, 2);
    CHECK(total_traffic(rank, "all_reduce", "bucket 0").sent_bytes ==
          std::int64_t{20000000} * 32 * 4);
  }

  TEST_CASE("what cannot be split is refused with the arithmetic") {
    auto const refuses = [](std::vector<std::string> const& overrides, int ranks,
                            char const* message) {
      CHECK_THROWS_WITH_AS(Compiler(job_of(small_llama(overrides), ranks)),
                           doctest::Contains(message), InputError);
    };
    refuses({"model.with={hidden: 24, heads: 6}", "parallel.tensor.degree=4"}, 4,
            "has 6 heads (6 / 4 is not whole). Use 1, 2, 3 or 6.");
    refuses({"parallel.tensor.degree=8"}, 8,
            "k_proj.weight has 4 heads (4 / 8 is not whole). Use 1, 2 or 4.");
    refuses({"parallel.tensor={degree: 2, placements: {head.weight: replicate}}"}, 2,
            "matches no input");
    refuses({"parallel.tensor={degree: 2, placements: {norm.weight: {split: 1}}}"}, 2,
            "no dimension 1");
    refuses({"parallel.tensor={degree: 2, placements: {norm.weight: half}}"}, 2, "`replicate` or");
    refuses({"parallel.tensor={degree: 2, placements: {'*': replicate}}"}, 2, "nothing to split");
    refuses({"train.batch=1", "parallel.tensor={degree: 2, placements: {input_ids: {split: 0}}}"},
            2, "has only 1 to share out");
    refuses({"parallel.pipeline={degree: 4, chunks: 4}"}, 4, "4 × 4 = 16 chunks");
  }
}

}  // namespace keel::test
