#include <doctest/doctest.h>

#include "../support/scenario.hpp"

namespace keel::test {

TEST_SUITE("cuda.joined") {
  TEST_CASE("GPT-2's neighbours share kernels, and recompute and offload still change no bit") {
    TrainerSetup const setup{.spec = R"(
model: {from: gpt2, with: {vocab: 16, hidden: 16, layers: 2, heads: 2, positions: 8}}
data: {seq_len: 8}
train: {batch: 2, precision: bf16}
optimizer: {name: sgd, lr: 0.1}
recompute: {name: none}
)"};
    auto const plain = train(setup, World::self());
    auto const& counts = plain.kernels.by_kernel;
    CHECK(counts.at("add.then.layer_norm") >= 3);
    CHECK(counts.at("add_bias.gradient.then.linear.weight_gradient") == 8);
    CHECK(counts.at("linear.input_gradient.into.gelu_tanh.gradient") == 2);
    for (auto const* recompute : {"{name: full}", "{name: full, offload: host}"}) {
      INFO(recompute);
      auto const other = train(setup.with({std::string("recompute=") + recompute}), World::self());
      CHECK(bit_equal(other.gradients, plain.gradients));
    }
  }
}

}  // namespace keel::test
