#include <doctest/doctest.h>

#include "same_answer.hpp"
#include "sweep.hpp"

namespace keel::test {
namespace {

/// Four layers, of which the last two reuse the keys and values of the first two.
constexpr auto sharing_gemma =
    "{model: {from: gemma4_text, with: {vocab: 31, hidden: 16, heads: 2, ffn: 12, layers: 4, "
    "window: 3, sliding: [true, false, true, false], shared_layers: 2, layer_embedding: 3}}, "
    "data: {train: {random: 1000}, seq_len: 7}, train: {steps: 2, batch: 4, micro_batch: 1}}";

}  // namespace

TEST_SUITE("mpi.layout_sweep") {
  TEST_CASE("latent attention, sinks, shared keys and biased experts match one rank") {
    sweep({.families = {"deepseek_v3", "gpt_oss", "gemma4_text", "modernbert", "distilbert"}});
    sweep({.families = {"gemma4_text"},
           .overrides = {"model.with.mixture=true", "model.with.experts=4",
                         "model.with.keys_as_values=true"}});
  }

  TEST_CASE("layers reuse the keys and values of earlier stages") {
    auto const ranks = std::min(World::all().size(), 4);
    check_same_answer(TrainerSetup(sharing_gemma),
                      {"parallel.pipeline.degree=" + std::to_string(ranks), "recompute.name=full"},
                      ranks, 2);
  }
}

}  // namespace keel::test
