#include <doctest/doctest.h>

#include <cmath>

#include "../support/temp_dir.hpp"
#include "../support/trainer.hpp"
#include "graph/queries.hpp"
#include "run/engine/checkpoint_writer.hpp"
#include "run/engine/checkpointing.hpp"

namespace keel::test {
namespace {

TrainerSetup small_llama() {
  return {.spec = R"(
model: {from: llama, with: {vocab: 37, hidden: 16, layers: 4, heads: 4, ffn: 22}}
data: {seq_len: 6}
train: {batch: 5}
)",
          .random_weights = false};
}

/// Each way to use all the ranks.
std::vector<std::vector<std::string>> layouts() {
  auto const ranks = std::to_string(World::all().size());
  return {{"parallel.data.zero=3", "optimizer.offload=disk"},
          {"parallel.tensor.degree=" + ranks},
          {"parallel.pipeline.degree=" + ranks}};
}

void save_first_step(Engine& engine, std::filesystem::path const& run_dir) {
  CheckpointWriter writer(engine, {});
  writer.begin({run_dir, {.step = 1}});
  writer.advance(true);
}

}  // namespace

TEST_SUITE("mpi.engine") {
  TEST_CASE("fresh weights depend on the seed and the name, and not on the layout") {
    auto const alone = Trainer(small_llama(), World::self()).weights();
    for (auto const& layout : layouts()) {
      CAPTURE(layout[0]);
      CHECK(bit_equal(Trainer(small_llama().with(layout), World::all()).weights(), alone));
    }
    auto const& embedding = alone.at("embed_tokens.weight");
    double squares = 0;
    for (double const value : embedding) squares += value * value;
    CHECK(std::abs(std::sqrt(squares / static_cast<double>(embedding.size())) - 0.02) < 0.002);
    CHECK(alone.at("norm.weight") == std::vector<float>(16, 1));
    CHECK(alone.at("layers.0.mlp.up_proj.weight") != alone.at("layers.1.mlp.up_proj.weight"));
    CHECK(Trainer(small_llama().with({"train.seed=1"}), World::self())
              .weights()
              .at("embed_tokens.weight") != embedding);
  }

  TEST_CASE("a step in two halves is the same step") {
    auto const setup = small_llama().with({"parallel.data.zero=1", "train.micro_batch=1"});
    Trainer halves(setup, World::all());
    halves.step([](Engine&) {});
    CHECK(bit_equal(halves.weights(), train(setup, World::all()).weights));
  }

  TEST_CASE("state saved under one layout is loaded, bit for bit, under any other") {
    auto const world = World::all();
    auto setup = small_llama().with({"train.precision=bf16"});
    setup.examples = [](std::int64_t, std::int64_t example) {
      auto const token = static_cast<float>(example);
      return Example{{"input_ids", {token, 9, 8, 7, 6, 5}}, {"labels", {9, 8, 7, 6, 5, token}}};
    };
    for (auto const& saving : layouts()) {
      TempDir const own;
      std::filesystem::path const dir = world.broadcast(own.path());
      Trainer saver(setup.with(saving), world);
      saver.step();
      save_first_step(saver.engine(), dir);
      auto const checkpoint = newest_sound_checkpoint(dir, world);
      REQUIRE(checkpoint);
      auto const weights = saver.weights();
      auto const slots = saver.slots();

      for (auto const& loading : layouts()) {
        CAPTURE(saving[0]);
        CAPTURE(loading[0]);
        Trainer loader(setup.with(loading), world);
        CHECK(state_mismatch(loader.engine(), *checkpoint).empty());
        load_state(loader.engine(), *checkpoint);
        CHECK(bit_equal(loader.weights(), weights));
        CHECK(bit_equal(loader.slots(), slots));
        // Only running the model shows that the 16-bit copies were written too.
        if (loading == saving) CHECK(loader.evaluate() == saver.evaluate());
      }
      world.barrier();
    }
  }

  TEST_CASE("saved with one stage and loaded with more, the last stage holds the last layer") {
    auto const world = World::all();
    TempDir const dir;
    Trainer saver(small_llama().with({"train.seed=5"}), World::self());
    save_first_step(saver.engine(), dir.path());
    Trainer loader(small_llama().with(layouts().back()), world);
    load_state(loader.engine(), *newest_sound_checkpoint(dir.path()));

    std::string const name = "layers.3.mlp.down_proj.weight";
    std::vector<float> held;
    for (auto const& shard : loader.program().state) {
      if (!shard.slot.empty() || parameter_name(loader.engine().graph(), shard.parameter) != name)
        continue;
      held.resize(shard.count);
      loader.engine().read(shard, 0, held);
    }
    CHECK(held ==
          (world.rank() == world.size() - 1 ? saver.weights().at(name) : std::vector<float>()));
  }
}

}  // namespace keel::test
