#include "same_bits.hpp"

#include <doctest/doctest.h>

#include <bit>

#include "../support/temp_dir.hpp"
#include "run/engine/checkpoint_writer.hpp"
#include "run/engine/checkpointing.hpp"

namespace keel::test {
namespace {

constexpr int steps_in_each_layout = 2;

struct Record {
  std::vector<std::uint64_t> figures;  // the bits of all that a run logs
  StepState state{.loss_scale = 1};
  Tensors tensors;
  std::optional<std::uint64_t> hash;

  void note(std::vector<double> const& values) {
    for (double const value : values) figures.push_back(std::bit_cast<std::uint64_t>(value));
  }
};

void take_steps(Trainer& trainer, Record& record) {
  // In fp16, low enough for most steps to count, and high enough for some to overflow.
  if (record.figures.empty() && trainer.program().precision == DType::f16)
    record.state.loss_scale = 4096;
  trainer.engine().set_step_state(record.state);
  for (int step = 0; step < steps_in_each_layout; ++step) {
    record.state = trainer.step();
    record.note({record.state.loss, record.state.gradient_norm, record.state.loss_scale});
    record.note(trainer.engine().loss_terms());
  }
  record.note(trainer.evaluate());
}

void save(Trainer const& trainer, std::filesystem::path const& folder, int step, Record& record) {
  CheckpointWriter writer(trainer.engine(), {});
  writer.begin({folder, {.step = step}});
  writer.advance(true);
  record.hash = writer.weights_hash();
  record.tensors = trainer.weights();
  record.tensors.merge(trainer.slots());
}

}  // namespace

void check_same_bits_across(TrainerSetup const& given, Layout const& first, Layout const& second) {
  auto const setup = given.with({"train.same_bits=true"});
  INFO(shown(setup, first), "\nand then ", shown(setup, second));
  auto const all = World::all();
  TempDir const mine;
  std::filesystem::path const folder = all.broadcast(mine.path().string());
  Record moved;
  if (auto const world = all.split(all.rank() < first.ranks ? 0 : 1); all.rank() < first.ranks) {
    Trainer trainer(setup.with(first.overrides), world);
    take_steps(trainer, moved);
    save(trainer, folder, steps_in_each_layout, moved);
  }
  auto const halfway = moved.hash;
  moved.state = all.all_gather(moved.state).front();
  moved.figures.resize(all.all_gather(moved.figures.size()).front());
  if (auto const world = all.split(all.rank() < second.ranks ? 0 : 1); all.rank() < second.ranks) {
    Trainer trainer(setup.with(second.overrides), world);
    trainer.skip(steps_in_each_layout);
    load_state(trainer.engine(), *newest_sound_checkpoint(folder, world));
    take_steps(trainer, moved);
    save(trainer, folder, 2 * steps_in_each_layout, moved);
  }
  all.barrier();
  if (all.rank() > 0) return;

  Trainer trainer(setup.with(one_plain_rank), World::self());
  Record plain;
  take_steps(trainer, plain);
  take_steps(trainer, plain);
  TempDir const own;
  save(trainer, own.path(), 2 * steps_in_each_layout, plain);
  CHECK(moved.figures == plain.figures);
  CHECK(bit_equal(moved.tensors, plain.tensors));
  CHECK(moved.hash.value() == plain.hash.value());
  CHECK(moved.hash.value() != halfway.value());
}

}  // namespace keel::test
