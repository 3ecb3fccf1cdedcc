#include "run/train/train_step.hpp"

#include <algorithm>
#include <cmath>

#include "base/clock.hpp"
#include "data/dataset.hpp"
#include "run/experiment/prompt_data.hpp"
#include "run/rollouts/rollout_tally.hpp"

namespace keel {
namespace {

/// Collective. Returns what Engine::feed does, and notes any rollouts in `record`.
std::int64_t feed_step(RunState const& run, std::int64_t examples, StepRecord& record) {
  auto const& experiment = run.experiment;
  auto const& world = run.engine.world();
  Dataset const& data = *experiment.data().train;
  auto const position = run.progress.data_position;
  std::unique_ptr<Dataset> written;
  if (samples_rollouts(experiment.spec())) {
    auto const rollouts = roll_out(experiment, run.engine, {data, position, examples}, record.step);
    RolloutTally tally;
    tally.add(rollouts);
    record.details = tally.all_figures();
    if (world.rank() == 0) record.rollouts = rollout_lines(rollouts, record.step);
    written = examples_of_groups(experiment, rollouts.groups);
  }
  std::int64_t fed = 0;
  world.together([&] {
    fed = feed_dataset(run.engine, written ? *written : data, written ? 0 : position, examples);
  });
  return fed;
}

/// Collective, between the halves of a step: the update sums the ranks' totals. By their places in
/// Engine::loss_terms.
std::map<std::size_t, double> largest_metrics(Engine const& engine) {
  auto const& graph = engine.graph();
  std::map<std::size_t, double> largest;
  for (int metric = 0; metric < graph.logged_metrics; ++metric) {
    if (!takes_largest(graph.metrics[metric])) continue;
    auto const place = graph.loss.size() + metric;
    auto& most = largest[place] = NAN;  // as on a rank that has no such items
    for (double const own : engine.world().all_gather(engine.loss_terms()[place]))
      most = std::fmax(most, own);
  }
  return largest;
}

}  // namespace

StepRecord train_step(RunState& run) {
  auto const began = std::chrono::steady_clock::now();
  auto& engine = run.engine;
  auto& progress = run.progress;
  auto const& world = engine.world();
  auto const info = run.experiment.step_info(progress.step + 1, run.steps);
  StepRecord record{.step = info.step, .learning_rate = info.learning_rate};
  if (info.precision == DType::f16) record.loss_scale = engine.step_state().loss_scale;
  auto const fed = feed_step(run, info.examples, record);
  // One rank can save after a failure in forward or backward. Several would not all get that far.
  run.weights_are_whole = world.size() == 1;
  bool const in_halves =
      world.size() == 1 || std::ranges::any_of(engine.graph().metrics, takes_largest);
  if (in_halves) engine.compute_gradients(info);
  auto const largest = largest_metrics(engine);
  run.weights_are_whole = false;
  record.state = in_halves ? engine.update(info) : engine.train(info);
  auto terms = engine.loss_terms();
  for (auto const& [place, most] : largest) terms[place] = most;
  for (auto& figure : term_figures(engine.graph(), terms))
    record.details.push_back(std::move(figure));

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
