#include <doctest/doctest.h>

#include <cmath>

#include "../plan/planning.hpp"
#include "../support/temp_dir.hpp"
#include "same_answer.hpp"

namespace keel::test {
namespace {

bool has_ranks(int ranks) { return World::all().size() == ranks; }

/// NumPy's `allclose`, with the tolerances of Paddle's own test.
bool all_close(Tensors const& actual, Tensors const& reference) {
  for (auto const& [name, values] : reference) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (!(std::abs(actual.at(name).at(i) - values[i]) <= 1e-5 + 1e-4 * std::abs(values[i])))
        return false;
    }
  }
  return !reference.empty();
}

}  // namespace

TEST_SUITE("mpi.layouts") {
  TEST_CASE("scenario F: an output head split by batch, hidden dimension and vocabulary") {
    if (!has_ranks(2)) return;
    for (std::string const split : {"batch", "hidden", "vocab"}) {
      CAPTURE(split);
      // 384 tokens of this vocabulary make two chunks.
      TrainerSetup const setup{
          read_file(source_dir() / "configs" / ("head-split-" + split + ".yaml")),
          {"model.from=" + (source_dir() / "configs/models/head.yaml").string(),
           "model.with={hidden: 9, vocab: 8201}", "train.batch=6", "data.seq_len=100"}};
      auto const [plain, parallel] = check_same_answer(setup, {}, 2, 5);
      if (World::all().rank() > 0) continue;
      CHECK(parallel.kernels.by_kernel.at("softmax_terms") > 1);
      CHECK(all_close(parallel.weights, plain.weights));
      CHECK(all_close(parallel.gradients, plain.gradients));
    }
  }

  TEST_CASE("the head's chunks add up to the whole") {
    if (!has_ranks(1)) return;
    auto const setup = small_llama({"model.with={vocab: 8200, hidden: 8, heads: 2, layers: 1}",
                                    "train.batch=2", "data.seq_len=301"});
    auto whole = setup;
    whole.extend = [](Registry& registry) {
      dynamic_cast<Catalog&>(registry).ops.at("softmax_terms").loss.wide_scores = false;
    };
    auto const chunked = train(setup, World::self());
    auto const reference = train(whole, World::self());
    CHECK(chunked.kernels.by_kernel.at("softmax_terms") == 4);
    CHECK(reference.kernels.by_kernel.at("softmax_terms") == 1);
    CHECK(chunked.losses[0] == doctest::Approx(reference.losses[0]));
    CHECK(matches(chunked.gradients, reference.gradients));
  }

  TEST_CASE("a tied embedding and replicated gains count once in the norm") {
    if (!has_ranks(4)) return;
    for (auto const* sequence :
         {"parallel.tensor.sequence=false", "parallel.tensor.sequence=true"}) {
      auto const outcome =
          train(small_llama({"parallel.pipeline.degree=2", "parallel.tensor.degree=2", sequence}),
                World::all());
      CHECK(outcome.states[0].gradient_norm ==
            doctest::Approx(norm_of(outcome.gradients)).epsilon(1e-6));
    }
  }

  TEST_CASE("any pinned placements give the same answer") {
    auto const ranks = World::all().size();
    if (ranks == 1) return;
    for (std::string const pins : {
             "{input_ids: {split: 0}, '*.weight': replicate}",
             "{input_ids: {split: 1}, labels: {split: 0}}",
             "{embed_tokens.weight: {split: 1}, '*norm.weight': {split: 0}}",
             "{'*q_proj.weight': {split: 2}, '*down_proj.weight': {split: 0}, '*k_proj.weight': "
             "{split: 1}}",
             "{input_ids: {split: 0}, '*up_proj.weight': {split: 1}, '*gate_proj.weight': "
             "replicate}",
         }) {
      check_same_answer(
          small_llama({"model.with.layers=2", "train.batch=7"}),
          {"parallel.tensor={degree: 2, placements: " + pins + "}", "parallel.data.zero=2"}, ranks);
    }
  }

  TEST_CASE("tensors that skip stages, and weights shared by all of them") {
    auto const ranks = World::all().size();
    TrainerSetup const setup{.spec = "{train: {batch: 5}, optimizer: {name: sgd, lr: 0.1}}",
                             .model = R"(
inputs:
  x: {dtype: float, shape: [batch, 6], grad: true}
  y: {dtype: float, shape: [batch, 6]}
blocks:
  step:
    in: [h]
    nodes:
      mix: {op: linear, in: h, features: 6, bias: true}
      out: {op: tanh, in: mix}
    out: out
nodes:
  first: {op: linear, in: x, features: 6}
  middle: {block: step, in: first, repeat: 6, shared: true}
  joined: {op: add, in: [middle, first, x]}
  loss: {op: mse, in: [joined, y]}
loss: loss
)"};
    for (auto const* chunks : {"parallel.pipeline.chunks=1", "parallel.pipeline.chunks=2"}) {
      check_same_answer(setup, {"parallel.pipeline.degree=" + std::to_string(ranks), chunks},
                        ranks);
    }
  }

  TEST_CASE("whole matrices are gathered over every axis") {
    auto const ranks = World::all().size();
    if (ranks == 1) return;
    // Many more tokens than features: Muon magnifies the noise in a gradient of low rank.
    auto const setup = small_llama(
        {"model.with.layers=1", "train.batch=16", "optimizer={name: muon, lr: 0.02, eps: 1}"});
    for (auto const* zero : {"parallel.data.zero=1", "parallel.data.zero=3"}) {
      check_same_answer(setup, {"parallel.tensor.degree=2", zero, "optimizer.offload=host"}, ranks,
                        1);
    }
  }

  TEST_CASE("16-bit storage composes with every axis") {
    if (!has_ranks(4)) return;
    for (auto const* precision : {"train.precision=bf16", "train.precision=fp16"}) {
      auto const setup = small_llama({precision, "model.with.layers=2", "train.batch=16"});
      check_same_answer(setup, {"parallel={tensor: {degree: 2, sequence: true}, data: {zero: 3}}"},
                        4, 1);
      check_same_answer(setup,
                        {"parallel={tensor: {degree: 2}, pipeline: {degree: 2}}",
                         "recompute={name: full, partition: true}"},
                        4, 1);
    }
  }

  TEST_CASE("evaluation gives one rank's loss and accuracy") {
    if (!has_ranks(4)) return;
    auto const setup = small_llama(
        {"model={from: bert, with: {vocab: 30, hidden: 8, heads: 2, layers: 2, head: classifier}}",
         "train.batch=7"});
    auto const reference = Trainer(setup, World::self()).evaluate();
    for (auto const* layout :
         {"parallel={tensor: {degree: 2, sequence: true}, pipeline: {degree: 2}}",
          "parallel={tensor: {degree: 2}, data: {zero: 3}}"}) {
      auto const result =
          Trainer(setup.with({layout, "train.micro_batch=1"}), World::all()).evaluate();
      REQUIRE(result.size() == 2);
      CHECK(result[0] == doctest::Approx(reference[0]));
      CHECK(result[1] == doctest::Approx(reference[1]));
    }
  }
}

}  // namespace keel::test
