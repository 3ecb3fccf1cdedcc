#include <doctest/doctest.h>

#include <cmath>
#include <numeric>

#include "../layouts/sweep.hpp"

using namespace keel;
using namespace keel::test;

namespace {

constexpr std::size_t adapter_rank = 3;
constexpr float adapter_scale = 2;

TrainerSetup tiny(std::string const& family) {
  return {.spec = "model: {from: " + family +
                  R"(, with: {vocab: 19, hidden: 16, ffn: 20, layers: 2, heads: 4}}
data: {seq_len: 6}
train: {batch: 4}
optimizer: {name: sgd, lr: 0.1}
)"};
}

TrainerSetup with_lora(TrainerSetup const& setup) {
  return setup.with({"model.lora={rank: 3, alpha: 6}"});
}

/// Calls `visit(linear, w, a, b)` with the indices of each term of W[o, i] += B[o, r] A[r, i].
template <class Visit>
void for_each_term(Tensors const& weights, Visit const& visit) {
  for (auto const& [name, a] : weights) {
    if (!name.ends_with(".lora_A.weight")) continue;
    auto const linear = name.substr(0, name.rfind(".lora_A"));
    auto const in = a.size() / adapter_rank;
    for (std::size_t w = 0; w < weights.at(linear + ".weight").size(); ++w) {
      for (std::size_t r = 0; r < adapter_rank; ++r)
        visit(linear, w, r * in + w % in, w / in * adapter_rank + r);
    }
  }
}

}  // namespace

TEST_SUITE("lora") {
  TEST_CASE("adapters act as merged weights, and get their gradients by the chain rule") {
    for (std::string const family : {"llama", "gpt2"}) {
      CAPTURE(family);
      auto const adapted = train(with_lora(tiny(family)), World::self());
      auto const& weights = adapted.first_weights;
      auto merged = tiny(family);
      merged.weights = weights;
      std::erase_if(merged.weights,
                    [](auto const& entry) { return keel::matches("*.lora_*", entry.first); });
      auto const base = merged.weights;
      for_each_term(weights, [&](std::string const& linear, auto w, auto a, auto b) {
        merged.weights.at(linear + ".weight")[w] += adapter_scale *
                                                    weights.at(linear + ".lora_B.weight")[b] *
                                                    weights.at(linear + ".lora_A.weight")[a];
      });
      auto const plain = train(merged, World::self());
      CHECK(adapted.losses[0] == doctest::Approx(plain.losses[0]).epsilon(1e-5));

      Tensors wanted;
      for (auto const& [name, values] : weights) {
        if (!base.contains(name)) wanted[name].resize(values.size());
      }
      for_each_term(weights, [&](std::string const& linear, auto w, auto a, auto b) {
        float const gradient = adapter_scale * plain.gradients.at(linear + ".weight")[w];
        wanted[linear + ".lora_A.weight"][a] += gradient * weights.at(linear + ".lora_B.weight")[b];
        wanted[linear + ".lora_B.weight"][b] += gradient * weights.at(linear + ".lora_A.weight")[a];
      });
      CHECK(matches(adapted.gradients, wanted));
      for (auto const& [name, values] : base) CHECK(adapted.weights.at(name) == values);
    }
  }

  TEST_CASE("adapters with one input pass over it together, and frozen weights get no gradient") {
    auto counts = train(with_lora(tiny("llama")), World::self()).kernels.by_kernel;
    // In each of two layers: q, k and v; gate and up; and o and down by themselves.
    CHECK(counts["stacked_linear"] == 2 * 2);
    CHECK(counts["stacked_linear.weight_gradient"] == 2 * 2);
    CHECK(counts["add_linear"] == 2 * 7);
    CHECK(counts["linear.weight_gradient"] == 2 * (7 + 2));
    CHECK(counts["rms_norm.weight_gradient"] + counts["embedding.gradient"] == 0);
  }

  TEST_CASE("rsLoRA divides alpha by the root of the rank") {
    auto const loss = [](char const* lora) {
      return train(tiny("llama").with({lora}), World::self()).losses[0];
    };
    CHECK(loss("model.lora={rank: 4, alpha: 3, rslora: true}") ==
          loss("model.lora={rank: 4, alpha: 6}"));
  }

  TEST_CASE("DoRA starts as the base, and then gives each adapted row its trained length") {
    auto dora = with_lora(tiny("llama")).with({"model.lora.dora=true"});
    auto const adapted = train(dora, World::self());
    auto const& weights = adapted.first_weights;
    auto merged = tiny("llama");
    merged.weights = weights;
    std::erase_if(merged.weights,
                  [](auto const& entry) { return keel::matches("*.lora_*", entry.first); });
    for_each_term(weights, [&](std::string const& linear, auto w, auto a, auto b) {
      merged.weights.at(linear + ".weight")[w] += adapter_scale *
                                                  weights.at(linear + ".lora_B.weight")[b] *
                                                  weights.at(linear + ".lora_A.weight")[a];
    });
    for (auto const& [name, changes] : weights) {
      if (!name.ends_with(".lora_magnitude.weight")) continue;
      auto const weight = name.substr(0, name.rfind(".lora_")) + ".weight";
      auto& sum = merged.weights.at(weight);
      auto const columns = sum.size() / changes.size();
      for (std::size_t row = 0; row < changes.size(); ++row) {
        auto const length = [&](std::vector<float> const& all) {
          auto const* const first = &all[row * columns];
          return std::sqrt(std::inner_product(first, first + columns, first, 0.0F));
        };
        float const gain = (length(weights.at(weight)) + changes[row]) / length(sum);
        for (float& value : std::span(sum).subspan(row * columns, columns)) value *= gain;
      }
    }
    auto const plain = doctest::Approx(train(merged, World::self()).losses[0]).epsilon(1e-5);
    CHECK(adapted.losses[0] == plain);
    CHECK(Trainer(dora.with({"model.lora.dropout=0.5"}), World::self()).evaluate()[0] == plain);

    auto base = tiny("llama");
    base.random_weights = dora.random_weights = false;
    CHECK(train(dora, World::self()).losses[0] == train(base, World::self()).losses[0]);
  }

  TEST_CASE("dropout reaches only the adapters' inputs, and only in training") {
    auto const plain = with_lora(tiny("llama"));
    auto const loss = [](TrainerSetup const& setup) {
      return train(setup, World::self()).losses[0];
    };
    CHECK(loss(plain.with({"model.lora.dropout=0.3"})) != doctest::Approx(loss(plain)));
    auto const silenced = plain.with({"model.lora.dropout=1"});
    CHECK(loss(silenced) == doctest::Approx(loss(tiny("llama"))));
    CHECK(Trainer(silenced, World::self()).evaluate()[0] == doctest::Approx(loss(plain)));
  }
}

TEST_SUITE("mpi.lora") {
  TEST_CASE("adapters' gradients match one rank's under every layout") {
    auto const world = World::all();
    auto const degree = std::to_string(world.size());
    for (auto const& one :
         {std::pair{"llama", false}, {"gpt2", false}, {"llama", true}, {"gpt2", true}}) {
      std::string const family = one.first;
      CAPTURE(one.second);
      auto const setup =
          with_lora(tiny(family))
              .with({family == "gpt2" ? "model.lora.dropout=0.2" : "model.lora.dropout=0",
                     one.second ? "model.lora.dora=true" : "model.lora.dora=false"});
      auto const reference = train(setup, World::self());
      for (auto const& layout : std::vector<std::string>{
               "data={zero: 3}", "tensor={degree: " + degree + "}",
               "tensor={sequence: true, degree: " + degree + "}",
               "pipeline={degree: " + std::to_string(std::min(world.size(), 2)) + "}"}) {
        CAPTURE(family);
        CAPTURE(layout);
        CHECK(matches(
            train(setup.with({"parallel." + layout, "recompute.name=full"}), world).gradients,
            reference.gradients));
      }
    }
  }
}

TEST_SUITE("mpi.layout_sweep") {
  TEST_CASE("DoRA and rsLoRA match one rank") {
    // One linear of each split: `auto` searches long among the nodes of more. In bf16,
    // rounding alone can be a quarter of these gradients, which leaves nothing to compare.
    sweep({.families = {"llama", "qwen2"},
           .overrides = {"model.lora={rank: 3, alpha: 0.5, dora: true, rslora: true}",
                         "model.lora.targets=[q_proj, down_proj]", "train.precision=fp32"}});
  }
}
