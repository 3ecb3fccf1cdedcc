#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>

#include "run/check/shared_routing.hpp"
#include "same_answer.hpp"

namespace keel::test {
namespace {

constexpr int vocab = 23;
constexpr int hidden = 16;
constexpr int experts = 4;

TrainerSetup mixture(std::string const& family, std::string const& with = "") {
  return {
      "data: {seq_len: 7}\ntrain: {batch: 5}\noptimizer: {name: sgd, lr: 0.1}",
      {fmt::format("model={{from: {}, with: {{vocab: {}, hidden: {}, heads: 2, ffn: 10, layers: "
                   "2, experts: {}, {}}}}}",
                   family, vocab, hidden, experts, with)}};
}

/// Every token has a large first feature, so that the routers' first column decides.
TrainerSetup with_logits(TrainerSetup setup, std::vector<float> const& first_column) {
  auto& table = setup.weights["embed_tokens.weight"];
  for (int i = 0; i < vocab * hidden; ++i)
    table.push_back(i % hidden == 0 ? 20 : static_cast<float>(i * 7 % 11 - 5));
  for (auto const* router : {"layers.0.router.weight", "layers.1.router.weight"}) {
    for (int i = 0; i < experts * hidden; ++i) {
      setup.weights[router].push_back(i % hidden == 0 ? first_column[i / hidden]
                                                      : static_cast<float>(i * 5 % 7 - 3) / 20);
    }
  }
  return setup;
}

std::vector<bool> trained_experts(Outcome const& outcome) {
  auto const& gradient = outcome.gradients.at("layers.1.mlp.experts.up_proj.weight");
  auto const size = std::ssize(gradient) / experts;
  std::vector<bool> trained;
  for (auto first = gradient.begin(); first != gradient.end(); first += size)
    trained.push_back(std::any_of(first, first + size, [](float value) { return value != 0; }));
  return trained;
}

std::string expert_ranks(int degree) { return fmt::format("parallel.expert.degree={}", degree); }

}  // namespace

TEST_SUITE("mpi.experts") {
  TEST_CASE("a router forced onto one expert, and one that starves an expert, match one rank") {
    auto const ranks = World::all().size();
    auto const forced = check_same_answer(
        with_logits(mixture("olmoe", "active_experts: 1, balance: true"), {0, 0, 1, 0}),
        {expert_ranks(ranks), "train.micro_batch=1"}, ranks);
    auto const starved = check_same_answer(with_logits(mixture("mixtral"), {0, -2, 0, 0}),
                                           {expert_ranks(ranks)}, ranks);
    if (World::all().rank() > 0) return;
    CHECK(trained_experts(forced.parallel) == std::vector{false, false, true, false});
    CHECK(trained_experts(starved.parallel) == std::vector{true, false, true, true});
  }

  TEST_CASE("expert ranks compose with the other axes, and the routers' losses with all") {
    auto const ranks = World::all().size();
    auto const setup =
        mixture("granitemoe", "balance: true, balance_weight: 1, router_z_weight: 0.5");
    std::vector<std::vector<std::string>> layouts = {
        {"parallel.data.zero=0", "train.micro_batch=1"},
        {"parallel.data.zero=1", "recompute.name=full", "recompute.offload=host"},
        {"parallel.data.zero=2"},
        {"parallel.data.zero=3", "optimizer.offload=host"}};
    if (ranks == 4) {
      layouts.push_back({"parallel.tensor={degree: 2, sequence: true}"});
      layouts.push_back({"parallel.pipeline.degree=2"});
    }
    for (auto& layout : layouts) {
      layout.push_back(expert_ranks(std::min(ranks, 2)));
      check_same_answer(setup, layout, ranks);
    }
  }

  TEST_CASE("packed rows on expert ranks have the losses of padded ones") {
    auto const ranks = World::all().size();
    auto const setup =
        mixture("mixtral", "window: 3, balance: true, balance_weight: 1, router_z_weight: 0.5");
    auto const packed =
        std::vector<std::string>{"data.pack=true", "train.micro_batch=2", expert_ranks(ranks)};
    CHECK(Trainer(setup.with(packed), World::all()).compiler().packing() != nullptr);
    check_same_answer(setup.with({"data.pack=false"}), packed, ranks);
  }

  TEST_CASE("a choice that is no near-tie on the plain rank is a fault") {
    SharedRouting routing;
    auto setup = mixture("olmoe", "active_experts: 1");
    setup.extend = [&](Registry& registry) { routing.install(dynamic_cast<Catalog&>(registry)); };
    train(with_logits(setup, {0, 0, 1, 0}), World::self());
    routing.follow(World::self(), 5e-2);
    auto const follower = train(with_logits(setup, {1, 0, 0, 0}), World::self());
    CHECK(trained_experts(follower) == std::vector{false, false, true, false});
    CHECK(routing.fault().ends_with("which is no near-tie."));
  }

  TEST_CASE("LoRA reaches the experts and not the routers, under any layout") {
    auto const ranks = World::all().size();
    auto const setup =
        mixture("qwen3_moe", "routed: [false, true]").with({"model.lora={rank: 3, alpha: 1}"});
    auto const pair = check_same_answer(setup, {expert_ranks(ranks)}, ranks);
    if (World::all().rank() > 0) return;
    auto const& gradients = pair.parallel.gradients;
    CHECK(gradients.at("layers.1.mlp.experts.down_proj.lora_A.weight").size() == experts * 3 * 10);
    CHECK(gradients.contains("layers.0.mlp.down_proj.lora_A.weight"));
    CHECK(!gradients.contains("layers.1.router.lora_A.weight"));
  }

  TEST_CASE("a replay routes the same way, in 16 bits too") {
    auto const setup = mixture("mixtral", "balance: true")
                           .with({"train.precision=bf16", expert_ranks(World::all().size())});
    CHECK(bit_equal(train(setup.with({"recompute.name=full"}), World::all(), 2).weights,
                    train(setup, World::all(), 2).weights));
  }

  TEST_CASE("a model file can have a sigmoid router, a shared expert and its own dispatch") {
    TrainerSetup const setup{.spec = "train: {batch: 6}\noptimizer: {name: sgd, lr: 0.1}",
                             .model = R"(
inputs:
  x: {dtype: float, shape: [batch, 8]}
nodes:
  router: {op: route, in: x, experts: 5, active: 2, score: sigmoid, scale: 2.5}
  rows: {op: dispatch, in: [x, router.0]}
  noisy: {op: dropout, in: rows, rate: 0.2}
  up: {op: grouped_linear, in: [noisy, router.0], experts: 5, features: 6, split: column}
  act: {op: gelu, in: up}
  down: {op: grouped_linear, in: [act, router.0], experts: 5, features: 8, split: row}
  routed: {op: combine, in: [down, router.1]}
  shared: {op: linear, in: x, features: 8}
  y: {op: add, in: [routed, shared]}
  error: {op: mse, in: [y, x]}
loss: error
)"};
    check_same_answer(setup, {expert_ranks(World::all().size())}, World::all().size());
  }
}

}  // namespace keel::test
