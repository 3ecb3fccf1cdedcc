#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <keel/random.hpp>

#include "../support/refusal.hpp"
#include "../support/temp_dir.hpp"
#include "../support/trainer.hpp"
#include "run/engine/checkpoint_writer.hpp"
#include "run/engine/checkpointing.hpp"

namespace keel::test {
namespace {

using Settings = std::vector<std::string>;

/// Its embedding ends within a block. Two tensor ranks would cut the blocks of o_proj and the MLP,
/// and not those of q_proj.
TrainerSetup const int8_llama{R"(
model: {from: llama, with: {vocab: 75, hidden: 64, heads: 4, ffn: 70, layers: 2}}
data: {seq_len: 3}
train: {batch: 4}
optimizer: {name: adamw, lr: 0.01, clip_norm: off, state: int8})"};

/// A step on gradients that no layout has rounded, and whose sizes span several decades.
void step_on_given_gradients(Trainer& trainer, int step) {
  trainer.step([&](Engine& engine) {
    for (auto const& shard : engine.program().gradients) {
      RandomStream const stream(1, step, shard.parameter);
      engine.fill(shard, [&](std::int64_t global, std::span<float> to) {
        for (float& value : to) value = std::pow(stream.normal(global++), 3.0F);
      });
    }
  });
}

std::int64_t state_bytes(Program const& program) {
  std::int64_t sum = 0;
  for (auto const& shard : program.state) sum += shard.slot.empty() ? 0 : shard.span.bytes;
  return sum;
}

}  // namespace

TEST_SUITE("mpi.encoded_state") {
  TEST_CASE("8-bit state has the same bits in any layout, offloaded, and resumed in another") {
    auto const world = World::all();
    std::vector<Settings> layouts = {{"parallel.data={zero: 0}"},
                                     {"parallel.data={zero: 1}", "optimizer.offload=host"},
                                     {"parallel.data={zero: 2, bucket: 20KiB}"},
                                     {"parallel.data={zero: 3}", "optimizer.offload=disk"}};
    if (world.size() % 2 == 0) {
      layouts.push_back({"parallel={tensor: {degree: 2}, data: {zero: 1}}"});
      layouts.push_back({"parallel={pipeline: {degree: 2}, data: {zero: 3}}"});
    }
    for (std::string const precision : {"fp32", "bf16"}) {
      auto const setup = int8_llama.with({"train.precision=" + precision});
      Trainer plain(setup, World::self());
      for (int step = 1; step <= 3; ++step) step_on_given_gradients(plain, step);
      for (auto i = precision == "fp32" ? 0 : layouts.size() - 1; i < layouts.size(); ++i) {
        INFO(precision, ", layout ", i);
        TempDir const mine;
        std::filesystem::path const folder = world.broadcast(mine.path().string());
        Trainer first(setup.with(layouts[i]), world);
        for (int step = 1; step <= 2; ++step) step_on_given_gradients(first, step);
        CheckpointWriter writer(first.engine(), {});
        writer.begin({folder, {.step = 2}});
        writer.advance(true);

        Trainer second(setup.with(layouts[(i + 1) % layouts.size()]), world);
        for (int step = 8; step <= 9; ++step) step_on_given_gradients(second, step);
        load_state(second.engine(), *newest_sound_checkpoint(folder, world));
        step_on_given_gradients(second, 3);
        CHECK(bit_equal(second.slots(), plain.slots()));
        CHECK(bit_equal(second.weights(), plain.weights()));
        world.barrier();
      }
    }
  }
}

TEST_SUITE("optimizer.encoded_state") {
  TEST_CASE("a step updates from unrounded moments, and keeps them in a quarter of the memory") {
    Trainer narrow(int8_llama, World::self());
    Trainer wide(int8_llama.with({"optimizer.state=fp32"}), World::self());
    step_on_given_gradients(narrow, 1);
    step_on_given_gradients(wide, 1);
    CHECK(bit_equal(narrow.weights(), wide.weights()));
    CHECK(state_bytes(narrow.program()) < 0.27 * static_cast<double>(state_bytes(wide.program())));

    auto const exact = wide.slots();
    for (auto const& slot : narrow.slots()) {
      auto const& name = slot.first;
      auto const& values = slot.second;
      auto const& reference = exact.at(name);
      auto const error = norm_of(difference({{name, values}}, {{name, reference}}));
      INFO(name);
      CHECK((error > 0) == (values.size() >= 4096));
      CHECK(error < 0.03 * norm_of({{name, reference}}));
    }
  }

  TEST_CASE("a tiny gradient beside a large one does not throw its weight off in the next step") {
    Trainer trainer(int8_llama, World::self());
    auto const first = trainer.weights();
    for (float const size : {1.0F, 0.0F}) {
      trainer.step([&](Engine& engine) {
        for (auto const& shard : engine.program().gradients) {
          std::vector<float> gradient(shard.count, 2e-4F * size);
          gradient[0] = size;
          engine.write(shard, 0, gradient);
        }
      });
    }
    for (auto const& moved : difference(trainer.weights(), first))
      CHECK_MESSAGE(std::ranges::min(moved.second) > -0.02,
                    moved.first);  // two steps at the full rate
  }

  TEST_CASE("lazy AdamW leaves alone the blocks of an embedding that no token touched") {
    auto setup = int8_llama.with({"optimizer.lazy=true", "model.with.tied=false"});
    setup.examples = [](std::int64_t step, std::int64_t) {
      float const id = step == 1 ? 70 : 1;
      return Example{{"input_ids", {id, id, id}}, {"labels", {2, 3, 4}}};
    };
    Trainer trainer(setup, World::self());
    auto const row = [&](std::int64_t id) {
      auto const mean = trainer.slots().at("embed_tokens.weight:adamw.mean");
      return std::vector(mean.begin() + id * 64, mean.begin() + (id + 1) * 64);
    };
    trainer.step();
    auto const before = row(70);
    trainer.step();
    CHECK(bit_equal({{"mean", row(70)}}, {{"mean", before}}));
    CHECK(norm_of({{"mean", row(1)}}) > 0);
  }

  TEST_CASE("an optimizer with no state for it refuses int8") {
    check_refused([] { Trainer(int8_llama.with({"optimizer.name=momentum"}), World::self()); },
                  "optimizer.state is int8, but 'momentum' has no state");
  }
}

}  // namespace keel::test
