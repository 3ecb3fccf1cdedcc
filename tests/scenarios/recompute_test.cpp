// Recompute changes no bit, and replays just what it says.

#include <doctest/doctest.h>

#include <algorithm>
#include <set>

#include "../support/scenario.hpp"
#include "plan/report/summary.hpp"

namespace keel::test {
namespace {

std::string const none = "recompute={name: none}";
std::string const full = "recompute={name: full}";

/// Steps until one is not skipped, as the first ones may be in fp16.
Outcome first_update(TrainerSetup const& setup, World const& world = World::self()) {
  Trainer trainer(setup, world);
  Outcome outcome;
  do {
    outcome.states.push_back(trainer.step());
  } while (outcome.states.back().skip != 0 && outcome.states.size() < 20);
  REQUIRE(outcome.states.back().skip == 0);
  outcome.weights = trainer.weights();
  outcome.gradients = trainer.gradients();
  outcome.input_gradients = trainer.input_gradients();
  outcome.program = trainer.program();
  outcome.kernels = count_kernels(outcome.program.plan());
  return outcome;
}

void check_same_bits(Outcome const& actual, Outcome const& reference) {
  CHECK(actual.states.back().loss == reference.states.back().loss);
  CHECK(bit_equal(actual.gradients, reference.gradients));
  CHECK(bit_equal(actual.weights, reference.weights));
  if (!reference.input_gradients.empty()) {
    CHECK(bit_equal(actual.input_gradients, reference.input_gradients));
  }
}

bool all_zero(std::span<float const> values) {
  return std::all_of(values.begin(), values.end(), [](float value) { return value == 0; });
}

/// The bytes of activations that are alive when the loss is known and backward begins.
std::int64_t saved_bytes(TrainerSetup const& setup) {
  Trainer const trainer(setup, World::self());
  auto const& instructions = trainer.program().plan().instructions;
  auto const seed = std::find_if(instructions.begin(), instructions.end(), [](auto const& step) {
    auto const* call = std::get_if<Call>(&step.action);
    return call != nullptr && call->signature->kernel == "step.seed";
  });
  auto const summary = summarize(trainer.program(), trainer.compiler().job().mesh);
  return summary.timeline.at(seed - instructions.begin())[static_cast<int>(Part::activations)];
}

TrainerSetup small_encoder(std::string const& name) {
  return scenario(name, {load_fixture("own_linear"), "model.with.first_linear=own_linear",
                         "model.with.vocab=13", "model.with.positions=9", "model.with.hidden=24",
                         "model.with.heads=3", "model.with.ffn=40", "data.seq_len=9"});
}

}  // namespace

TEST_SUITE("scenarios") {
  TEST_CASE("an encoder's gradients are bit-equal under none, full and refined") {
    for (std::string const precision : {"fp32", "fp16"}) {
      for (std::string const dropout : {"0", "0.25"}) {
        INFO(precision, ", dropout ", dropout);
        auto const refined =
            small_encoder("refined-bert")
                .with({"train.precision=" + precision, "model.with.dropout=" + dropout});
        auto const reference = first_update(refined.with({none}));
        for (auto const& entry : reference.gradients)
          CHECK_FALSE_MESSAGE(all_zero(entry.second), entry.first);
        for (auto const& setup : {refined, refined.with({full})}) {
          auto const outcome = first_update(setup);
          check_same_bits(outcome, reference);
          CHECK_FALSE(outcome.kernels.replays.empty());
          CHECK(outcome.kernels.by_kernel.at("own_linear.weight_gradient") == 4);
        }
        CHECK(saved_bytes(refined.with({full})) < saved_bytes(refined));
        CHECK(saved_bytes(refined) < saved_bytes(refined.with({none})));
      }
    }
  }

  TEST_CASE("the plugin op's gradient is counted once, and the padding row gets none") {
    auto setup =
        small_encoder("refined-bert").with({full, "train.micro_batch=1", "train.precision=fp32"});
    setup.examples = [](std::int64_t, std::int64_t) {
      return Example{{"input_ids", {0, 1, 2, 0, 4, 5, 6, 7, 0}}};
    };
    auto const gradients = first_update(setup).gradients;
    auto const builtin =
        first_update(setup.with({none, "model.with.first_linear=linear", "train.micro_batch=2"}));
    CHECK(matches(gradients, builtin.gradients));
    std::span const words = gradients.at("words.weight");
    CHECK(all_zero(words.first(24)));
    CHECK_FALSE(all_zero(words.subspan(24, 24)));
  }

  TEST_CASE("one layer applied four times") {
    for (std::string const precision : {"fp32", "fp16", "bf16"}) {
      INFO(precision);
      auto const refined = small_encoder("refined-shared").with({"train.precision=" + precision});
      auto const reference = first_update(refined.with({none}));
      REQUIRE(reference.input_gradients.contains("states"));
      check_same_bits(first_update(refined), reference);
      check_same_bits(first_update(refined.with({full})), reference);
    }
  }

  TEST_CASE("Paddle's string spares the named ops of the named layers, and no others") {
    struct Family {
      std::string name;
      std::string layers;
      std::set<std::string> always, qkv, out, mlp;
    };
    Family const llama = {"llama",
                          "layers.",
                          {"input_layernorm", "self_attn.q", "self_attn.k", "mixed",
                           "post_attention_layernorm", "mlp.act"},
                          {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
                          {"self_attn.o_proj"},
                          {"mlp.gate_proj", "mlp.up_proj"}};
    Family qwen2 = llama;
    qwen2.name = "qwen2";
    Family const qwen = {"qwen",
                         "h.",
                         {"ln_1", "attn.query", "attn.key", "attn.v", "attn.q", "attn.k", "mixed",
                          "ln_2", "mlp.act"},
                         {"attn.c_attn"},
                         {"attn.c_proj"},
                         {"mlp.w1", "mlp.w2"}};

    for (auto const& family : {llama, qwen, qwen2}) {
      for (std::string const precision : {"fp32", "bf16"}) {
        INFO(family.name, " ", precision);
        auto const refined =
            scenario("refined-" + family.name,
                     {"model.with={vocab: 50, hidden: 32, ffn: 48, layers: 4, heads: 2}",
                      "data.seq_len=33", "train.precision=" + precision});
        auto const outcome = first_update(refined);
        check_same_bits(outcome, first_update(refined.with({none})));

        std::set<std::string> expected;
        for (int layer = 0; layer < 4; ++layer) {
          auto const expect = [&](std::set<std::string> const& nodes) {
            for (auto const& node : nodes) {
              expected.insert(family.layers + std::to_string(layer) + "." + node);
            }
          };
          expect(family.always);
          if (layer >= 1) expect(family.qkv);
          if (layer >= 2) expect(family.out);
          if (layer >= 2) expect(family.mlp);
        }
        for (auto const& entry : outcome.kernels.replays) {
          CHECK_MESSAGE(expected.erase(entry.first) == 1, entry.first, " was replayed");
          CHECK(entry.second == 1);
        }
        for (auto const& node : expected) FAIL_CHECK(node, " was not replayed");
      }
    }
  }

  TEST_CASE("full replays what its granularity covers, outside the exempt layers") {
    auto const setup = scenario("refined-llama",
                                {"model.with={vocab: 50, hidden: 16, ffn: 24, layers: 3, heads: 2}",
                                 "data.seq_len=8", "recompute={name: full, exempt: [1]}"});
    auto const reference = first_update(setup.with({none}));
    for (std::string const granularity : {"full", "full_attn", "core_attn"}) {
      INFO(granularity);
      auto const outcome = first_update(setup.with({"recompute.granularity=" + granularity}));
      check_same_bits(outcome, reference);
      auto const& replays = outcome.kernels.replays;
      CHECK(replays.contains("layers.0.self_attn.attend"));
      CHECK(replays.contains("layers.2.self_attn.q") == (granularity != "core_attn"));
      CHECK(replays.contains("layers.2.input_layernorm") == (granularity == "full"));
      CHECK_FALSE(replays.contains("layers.2.mlp.down_proj"));
      for (auto const& entry : replays) CHECK_FALSE(entry.first.starts_with("layers.1."));
    }
  }
}

TEST_SUITE("mpi.scenarios") {
  TEST_CASE("awkward blocks, with offload and partition, at sizes that do not divide") {
    auto const world = World::all();
    for (std::string const precision : {"fp32", "bf16", "fp16"}) {
      auto const setup =
          scenario("hybrid-recompute", {"parallel.tensor.degree=" + std::to_string(world.size()),
                                        "model.with.dropout=0.2", "train.precision=" + precision});
      auto const reference = first_update(setup.with({none}), world);
      REQUIRE(reference.input_gradients.size() == 1);
      for (std::string const offload : {"none", "host", "disk"}) {
        std::vector<ArenaSizes> arenas;
        for (std::string const partition : {"false", "true"}) {
          INFO(precision, ", offload ", offload, ", partition ", partition);
          auto const outcome = first_update(
              setup.with({"recompute.offload=" + offload, "recompute.partition=" + partition}),
              world);
          check_same_bits(outcome, reference);
          CHECK(outcome.kernels.replays.contains("layers.1.first.act"));
          arenas.push_back(outcome.program.arenas);
        }
        CHECK((arenas[0].disk > 0) == (offload == "disk"));
        CHECK((arenas[0].host > reference.program.arenas.host) == (offload == "host"));
        if (offload == "disk" && world.size() > 1) CHECK(arenas[1].disk < arenas[0].disk);
      }
    }
  }

  TEST_CASE("dropout draws the same masks in replays, micro-batches and ranks") {
    TrainerSetup const setup{.spec = R"(
      model: {from: gpt2, with: {vocab: 19, hidden: 16, layers: 2, heads: 2, positions: 7, dropout: 0.5}}
      data: {seq_len: 7}
      train: {batch: 8}
      optimizer: {name: sgd, lr: 0.1}
    )"};
    auto const world = World::all();
    auto const in_halves =
        setup.with({"train.micro_batch=" + std::to_string(std::max(1, 4 / world.size()))});
    auto const kept = first_update(in_halves, world);
    CHECK(kept.program.micro_batches >= 2);
    check_same_bits(first_update(in_halves.with({full}), world), kept);
    CHECK(matches(kept.gradients, first_update(setup).gradients));
    CHECK_FALSE(
        matches(kept.gradients, first_update(setup.with({"model.with.dropout=0"})).gradients));
  }
}

}  // namespace keel::test
