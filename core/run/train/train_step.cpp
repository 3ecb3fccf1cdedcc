#include "run/train/train_step.hpp"

#include "base/clock.hpp"
#include "data/dataset.hpp"

namespace keel {

StepRecord train_step(RunState& run) {
  auto const began = std::chrono::steady_clock::now();
  auto& engine = run.engine;
  auto& progress = run.progress;
  auto const& world = engine.world();
  auto const info = run.experiment.step_info(progress.step + 1, run.steps);
  StepRecord record{.step = info.step, .learning_rate = info.learning_rate};
  if (info.precision == DType::f16) record.loss_scale = engine.step_state().loss_scale;
  std::int64_t fed = 0;
  world.together([&] {
    fed = feed_dataset(engine, *run.experiment.data().train, progress.data_position, info.examples);
  });
  // One rank can save after a failure in forward or backward. Several would not all get that far.
  bool const in_halves = world.size() == 1;
  if (in_halves) engine.compute_gradients(info);
  run.weights_are_whole = false;
  record.state = in_halves ? engine.update(info) : engine.train(info);
  record.details = term_figures(engine.graph(), engine.loss_terms());

  progress.step = info.step;
  progress.data_position += info.examples;
  progress.updates = record.state.updates;
  progress.steps_since_rescale = record.state.steps_since_rescale;
  progress.loss_scale = record.state.loss_scale;
  for (auto const tokens : world.all_gather(fed)) record.tokens += tokens;
  record.seconds = seconds_since(began);
  if (run.options.machine) record.details.emplace_back("share_of_peak", run.share_of_peak(record));
  run.weights_are_whole = true;
  return record;
}

}  // namespace keel
