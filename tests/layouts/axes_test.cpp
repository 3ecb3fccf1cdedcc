#include <doctest/doctest.h>

#include "../support/skip.hpp"
#include "same_answer.hpp"

namespace keel::test {
namespace {

TrainerSetup tiny(std::string const& family, std::string const& with = "") {
  return {.spec = "model: {from: " + family +
                  ", with: {vocab: 19, hidden: 16, heads: 2, ffn: 12, layers: 2" + with + "}}\n" +
                  "data: {seq_len: 7}\ntrain: {batch: 5, micro_batch: 1}\n"
                  "optimizer: {name: momentum, lr: 0.05, clip_norm: 0.8}"};
}

}  // namespace

// Small enough for the emulated GPU, where collectives go through the stand-in for NCCL.
TEST_SUITE("mpi.axes") {
  TEST_CASE("context, zero bubble, hybrid sharding and experts each match one rank") {
    if (World::all().size() != 4) return skip("it needs four ranks");
    auto const llama = tiny("llama");
    check_same_answer(llama, {"parallel={context: {degree: 2}, data: {zero: 3}}"}, 4, 1);
    check_same_answer(llama.with({"train.precision=bf16"}), {"parallel.context.degree=3"}, 3, 1);
    check_same_answer(llama, {"parallel.pipeline={degree: 2, schedule: zero_bubble}"}, 4, 1);
    check_same_answer(llama, {"parallel.data={zero: 3, shard_degree: 2}"}, 4, 1);
    check_same_answer(tiny("mixtral", ", experts: 3, balance: true"), {"parallel.expert.degree=2"},
                      4, 1);
  }

  TEST_CASE("tensor ranks that share Muon's matrices match one rank") {
    if (World::all().size() != 4) return skip("it needs four ranks");
    // Many more tokens than features: Muon magnifies the noise in a gradient of low rank.
    auto const setup = tiny("llama").with({"model.with.layers=1", "train={batch: 16, steps: 1}",
                                           "optimizer={name: muon, lr: 0.02, eps: 1}"});
    check_same_answer(setup, {"parallel={tensor: {degree: 2}, data: {zero: 1}}"}, 4, 1);
  }
}

}  // namespace keel::test
