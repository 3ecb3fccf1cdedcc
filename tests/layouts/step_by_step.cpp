// Adam and Muon give a gradient that is mere rounding a whole update, so two free runs drift apart
// with no fault in either. Each step is therefore judged in two halves: from the same weights, the
// gradients must differ by no more than rounding; from the same gradients, the updates not at all.

#include "step_by_step.hpp"

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>

#include "../support/temp_dir.hpp"
#include "graph/queries.hpp"
#include "run/check/shared_routing.hpp"
#include "run/engine/checkpoint_writer.hpp"
#include "run/engine/checkpointing.hpp"

namespace keel::test {
namespace {

constexpr int steps_before_the_move = 2;

struct TakenStep {
  StepState state;
  Tensors stored_gradients;  // without the loss scale
  Tensors input_gradients;
  Tensors after;  // weights and optimizer state
};

struct Course {
  DType precision = DType::f32;
  Tensors first_weights;
  std::vector<TakenStep> steps;
};

void give_gradients(Engine& engine, Tensors const& gradients, float loss_scale) {
  for (auto const& shard : engine.program().gradients) {
    auto const& whole = gradients.at(parameter_name(engine.graph(), shard.parameter));
    engine.fill(shard, [&](std::int64_t global, std::span<float> values) {
      for (float& value : values) value = loss_scale * whole[global++];
    });
  }
}

/// A step that keeps its own gradients for the record, but updates with the leader's, if it has
/// one.
TakenStep take_step(Trainer& trainer, TakenStep const* leader = nullptr) {
  auto& engine = trainer.engine();
  auto before = engine.step_state();
  // fp16 starts from a scale that is meant to overflow.
  before.loss_scale = std::min(before.loss_scale, 256.0F);
  engine.set_step_state(before);
  TakenStep step;
  auto const note_gradients = [&] {
    for (int i = 0; i < std::ssize(engine.graph().parameters); ++i) {
      auto values = engine.gather_gradient(i);
      for (float& value : values) value /= before.loss_scale;
      if (!values.empty()) step.stored_gradients[parameter_name(engine.graph(), i)] = values;
    }
  };
  if (leader == nullptr) {
    step.state = trainer.step();
    note_gradients();
  } else {
    step.state = trainer.step([&](Engine& /*engine*/) {
      note_gradients();
      give_gradients(engine, leader->stored_gradients, before.loss_scale);
    });
  }
  step.input_gradients = trainer.input_gradients();
  step.after = trainer.weights();
  step.after.merge(trainer.slots());
  return step;
}

/// The whole course, on rank 0.
Course lead(TrainerSetup const& setup, Layout const& first, Layout const& second) {
  auto const all = World::all();
  TempDir const mine;
  std::filesystem::path const folder = all.broadcast(mine.path().string());
  Course course;
  if (auto const world = all.split(all.rank() < first.ranks ? 0 : 1); all.rank() < first.ranks) {
    Trainer trainer(setup.with(first.overrides), world);
    course = {trainer.program().precision, trainer.weights(), {}};
    for (int step = 0; step < steps_before_the_move; ++step)
      course.steps.push_back(take_step(trainer));
    CheckpointWriter writer(trainer.engine(), {});
    writer.begin({folder, {.step = steps_before_the_move}});
    writer.advance(true);
  }
  if (auto const world = all.split(all.rank() < second.ranks ? 0 : 1); all.rank() < second.ranks) {
    Trainer trainer(setup.with(second.overrides), world);
    trainer.skip(steps_before_the_move);
    load_state(trainer.engine(), *newest_sound_checkpoint(folder, world));
    course.steps.push_back(take_step(trainer));
  }
  all.barrier();
  return course;
}

Course follow(TrainerSetup const& setup, Course const& leader) {
  Trainer trainer(setup.with(one_plain_rank), World::self());
  Course course{trainer.program().precision, trainer.weights(), {}};
  for (auto const& step : leader.steps) course.steps.push_back(take_step(trainer, &step));
  return course;
}

/// Two runs that each round as one plain rank does may differ by √2 times its error against fp32.
/// Three times leaves room for chance. A tensor's error counts as no less than the whole's share,
/// since that of a few elements may be small by luck.
Verdict within_rounding(Tensors const& actual, Tensors const& plain, Tensors const& in_fp32) {
  auto const gaps = difference(actual, plain);
  auto const errors = difference(plain, in_fp32);
  auto const share = norm_of(errors) / norm_of(in_fp32);
  if (!(share < 0.1)) return {fmt::format("rounding alone is {:.3g} of the gradient", share)};
  for (auto const& [name, values] : plain) {
    auto const norm_in = [&key = name](Tensors const& all) {
      return norm_of({{key, all.at(key)}});
    };
    auto const allowed = 3 * std::max(norm_in(errors), share * norm_in(in_fp32));
    if (norm_in(gaps) <= allowed) continue;
    return {fmt::format("{} differs by {:.3g}, where {:.3g} is allowed and its norm is {:.3g}",
                        name, norm_in(gaps), allowed, norm_in(plain))};
  }
  return {};
}

}  // namespace

void check_same_answer_across(TrainerSetup const& setup, Layout const& first,
                              Layout const& second) {
  INFO(shown(setup, first), "\nand then ", shown(setup, second));
  SharedRouting routing;
  auto routed = setup;
  routed.extend = [&](Registry& registry) {
    if (setup.extend) setup.extend(registry);
    routing.install(dynamic_cast<Catalog&>(registry));
  };
  auto const parallel = lead(routed, first, second);
  auto const precision = parallel.precision;
  // Of a loss, and of a near-tie: 1e-4 as for gradients, or a few roundings to 16 bits.
  auto const tolerance =
      precision == DType::f32 ? 1e-4 : (precision == DType::f16 ? 0x1p-8 : 0x1p-5);
  routing.follow(World::all(), tolerance);
  if (World::all().rank() > 0) return;
  auto const plain = follow(routed, parallel);
  CHECK(routing.fault() == "");
  auto const exact =
      precision == DType::f32 ? plain : follow(routed.with({"train.precision=fp32"}), parallel);

  CHECK(bit_equal(parallel.first_weights, plain.first_weights));
  bool clips_alike = true;
  for (std::size_t step = 0; step < plain.steps.size(); ++step) {
    CAPTURE(step);
    auto const& theirs = parallel.steps[step];
    auto const& own = plain.steps[step];
    CHECK(theirs.state.skip == 0);
    CHECK(theirs.state.counted == own.state.counted);
    CHECK(theirs.state.loss == doctest::Approx(own.state.loss).epsilon(tolerance).scale(0));
    CHECK((precision == DType::f32 ? matches(theirs.stored_gradients, own.stored_gradients)
                                   : within_rounding(theirs.stored_gradients, own.stored_gradients,
                                                     exact.steps[step].stored_gradients)));
    if (!own.input_gradients.empty())
      CHECK(matches(theirs.input_gradients, own.input_gradients, precision));

    // The same squares, summed in another order. Only that can touch the update's last bits.
    CHECK(theirs.state.gradient_norm ==
          doctest::Approx(own.state.gradient_norm).epsilon(1e-6).scale(0));
    clips_alike = clips_alike && theirs.state.clip == own.state.clip;
    CHECK((clips_alike ? bit_equal(theirs.after, own.after) : matches(theirs.after, own.after)));
  }
}

}  // namespace keel::test
