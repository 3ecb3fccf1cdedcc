#include "run/train/training.hpp"

#include <fmt/core.h>
#include <malloc.h>

#include "base/clock.hpp"
#include "base/units.hpp"
#include "data/dataset.hpp"
#include "plan/describe.hpp"
#include "plan/simulate/forecast.hpp"
#include "run/engine/checkpointing.hpp"
#include "run/engine/profile.hpp"
#include "run/experiment/experiment_data.hpp"
#include "run/experiment/preflight.hpp"
#include "run/experiment/prompt_data.hpp"
#include "run/experiment/reference.hpp"
#include "run/train/health.hpp"
#include "run/train/rescue.hpp"
#include "run/train/resume.hpp"
#include "run/train/stopping.hpp"
#include "run/train/validation.hpp"
#include "store/checkpoint_folder.hpp"

namespace keel {
namespace {

/// A save comes before the evaluation, with the line of the log that this holds up.
void conclude_step(RunState& run, RunLog& log, CheckpointKeeper& keeper,
                   bool is_due_an_evaluation) {
  auto const seconds = run.unlogged.value().seconds;
  consider_stopping(run, log.folder());
  bool const evaluates = is_due_an_evaluation && run.experiment.data().valid;
  if (!evaluates) log.write(run);
  constexpr double forward_share = 1.0 / 3;
  auto const batches = evaluates ? evaluation_batches(run.experiment) : 0;
  bool const saved = keeper.save_if_due(forward_share * seconds * static_cast<double>(batches));
  if (evaluates) evaluate_step(run, log, keeper);
  if (saved || log.status_is_stale()) log.set_status(run, "running");
}

void train(RunState& run, RunLog& log, CheckpointKeeper& keeper, Profiler* profiler) {
  LossWatch loss_watch(guessing_loss(run.engine.graph()));
  RolloutWatch rollout_watch;
  bool const samples = samples_rollouts(run.experiment.spec());
  auto& progress = run.progress;
  // The first step is slow, since it is the first to touch its memory.
  auto const first_profiled = std::min(progress.step + 2, run.last_step);
  if (progress.step == 0 && run.experiment.data().valid) evaluate_baseline(run, log, keeper);
  if (run.unlogged) conclude_step(run, log, keeper, true);
  while (!run.finished() && run.stop.empty()) {
    if (progress.step + 1 == first_profiled) run.engine.profile_with(profiler);
    auto const& record = run.unlogged.emplace(train_step(run));
    log.write_rollouts(record);
    if (!samples) loss_watch.watch(record, progress);
    if (samples && rollout_watch.has_just_stalled(record, progress)) log.say(RolloutWatch::warning);
    auto const warning =
        watch_skips(record, run.experiment.spec().train.precision, run.finished(), progress);
    if (!warning.empty()) log.say("warning: " + warning);
    conclude_step(run, log, keeper, run.is_due_an_evaluation());
  }
  if (run.finished()) loss_watch.require_no_collapse(progress);
  keeper.close();
  log.set_status(run, run.stop.empty() ? "finished" : "stopped", run.stop);
}

std::string nothing_to_do(RunState const& run, RunLog& log) {
  auto const& spec = run.experiment.spec();
  auto const* const status = run.finished() ? "finished" : "stopped";
  auto const* const length = spec.train.steps ? "train.steps" : "train.epochs";
  log.set_status(run, status, run.finished() ? "" : "train.stop_at");
  return fmt::format("{} has already {} at step {}. Raise {} to carry on.\n",
                     spec.output.dir.string(), status, run.progress.step,
                     run.finished() ? length : "train.stop_at");
}

void introduce(RunState const& run, RunLog& log, Job const& job, double loading_seconds) {
  auto const& spec = run.experiment.spec();
  auto const& program = run.engine.program();
  log.say(
      fmt::format("training {}, with {} on rank 0", describe(job),
                  format_bytes(program.arenas.device + program.arenas.host + program.bookkeeping)));
  if (!run.options.hardware.empty()) log.say(run.options.hardware);
  bool const resumes = run.progress.step > 0;
  auto const defaults = describe_defaults(run.experiment, job, resumes);
  if (!defaults.empty()) log.say(defaults);
  if (resumes) {
    log.say(fmt::format("resuming from {}, loaded in {:.2f}s",
                        checkpoint_folder(spec.output.dir, run.progress.step).string(),
                        loading_seconds));
  }
  if (!run.experiment.data().valid && (spec.output.eval_every || spec.output.eval_batches))
    log.say("warning: without data.valid there is nothing to evaluate");
}

std::string outcome(RunState const& run, RunLog& log, CheckpointKeeper const& keeper) {
  auto const& output = run.experiment.spec().output;
  auto const& last = log.last();
  auto text = fmt::format("{} at step {}{}: {}\ncheckpoint: {}\n",
                          run.stop.empty() ? "finished" : "stopped", last.step,
                          run.stop.empty() ? "" : " (" + run.stop + ")", describe_losses(last),
                          checkpoint_folder(output.dir, last.step).string());
  if (auto const hash = keeper.weights_hash())
    text += fmt::format("weights hash: {:016x}\n", *hash);
  if (run.options.machine)
    text +=
        fmt::format("the last step ran at {:.1f}% of the peak\n", 100 * run.share_of_peak(last));
  if (auto const best = keeper.best_step())
    text += fmt::format("best {}: {}\n", output.keep_best,
                        checkpoint_folder(output.dir, *best).string());
  log.attempt("read the baseline", [&] { text += before_and_after(output.dir, last.validation); });
  return text;
}

std::string write_profiles(Profiler const& profiler, TrainingOptions const& options,
                           std::filesystem::path const& dir) {
  auto text = options.profile ? profiler.write_profile(dir / "profile.json") : "";
  if (options.profile && !text.ends_with('\n')) text += '\n';
  if (!options.trace) return text;
  profiler.write_trace(dir / "trace.json");
  return text + fmt::format("trace: {}\n", (dir / "trace.json").string());
}

}  // namespace

std::string describe_defaults(Experiment const& experiment, Job const& job, bool resumes) {
  auto defaults = experiment.defaults();
  if (!experiment.spec().train.micro_batch)
    defaults.push_back({"train.micro_batch", job.batching.per_rank});
  if (defaults.empty()) return {};
  return (resumes ? "defaults of this run: " : "defaults for this job: ") + describe(defaults);
}

// Whatever can be refused is, before anything is written.
std::string run_training(Experiment const& experiment, TrainingOptions const& options,
                         World const& world) {
  auto const& spec = experiment.spec();
  auto const& dir = spec.output.dir;
  auto const meeting = world.split(0);
  world.together([&] {
    if (checkpoints_in(dir) != std::vector{dir}) return;
    throw InputError({dir}, "this is one checkpoint. Set output.dir to the run's folder.");
  });
  RunLog log(world);
  log.lock(dir, false);
  auto compiled =
      compile_for(experiment, Purpose::train, world, {earlier_micro_batch(spec, world)});
  auto const& compiler = *compiled.compiler;
  double peak_share = 0;
  world.together([&] {
    if (options.machine)
      peak_share =
          share_of_peak_per_token(compiler, load_machine_profile(*options.machine), spec.train);
  });
  Ranking ranking{.figure = spec.output.keep_best,
                  .highest_wins = is_best_when_highest(spec, compiler.job().graph),
                  .valid = spec.data.valid};
  open_data(experiment, world);
  require_separate_documents(experiment, compiler);
  check_labels(experiment, true, world);
  experiment.steps();  // refuses too many
  if (!experiment.has_recorded_base()) experiment.stored_weights(world);
  ranking.validation = validation_identity(experiment);
  score_with_reference(experiment, experiment.steps(), world);
  std::optional<Profiler> profiler;  // outlives the engine, which points to it
  Engine engine(compiler, std::move(compiled.program), world, spec.output.scratch);
  log.lock(dir, true);

  RunState run{experiment, options, engine, peak_share};
  auto const began = std::chrono::steady_clock::now();
  auto checkpoint = newest_sound_checkpoint(dir, world);
  malloc_trim(0);  // what planning and parsing have freed would stay resident beside the plan
  if (checkpoint) resume(run, *checkpoint);
  if (!checkpoint) experiment.set_first_weights(engine);
  auto const loading_seconds = seconds_since(began);
  bool const has_new_validation =
      !checkpoint || (world.rank() == 0 && !is_comparable(checkpoint->folder(), ranking));
  run.steps = experiment.steps(run.progress.step, run.progress.data_position);
  run.last_step = std::min(run.steps, spec.train.stop_at.value_or(run.steps));
  CheckpointKeeper keeper(run, log, ranking,
                          checkpoint_records(experiment, compiler.job(), ranking, world),
                          checkpoint.get());
  checkpoint.reset();
  if (run.progress.step >= run.last_step && !run.unlogged) return nothing_to_do(run, log);

  keeper.prepare_folder();
  catch_interrupt();
  introduce(run, log, compiler.job(), loading_seconds);
  log.open(run);
  if (has_new_validation) log.attempt("set the baseline aside", [&] { set_baseline_aside(dir); });
  if (options.profile || options.trace) profiler.emplace(world, options.trace);
  try {
    train(run, log, keeper, profiler ? &*profiler : nullptr);
    if (run.progress.step == 0) return fmt::format("stopped before step 1 ({})\n", run.stop);
    return outcome(run, log, keeper) + (profiler ? write_profiles(*profiler, options, dir) : "");
  } catch (...) {
    rescue(run, log, keeper, meeting);
  }
}

}  // namespace keel
