#include "run/train/resume.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/shell.hpp"
#include "base/values.hpp"
#include "data/origin_record.hpp"
#include "data/rows/rows_to_label.hpp"
#include "run/engine/checkpointing.hpp"
#include "run/experiment/changes.hpp"
#include "run/experiment/identity.hpp"
#include "run/experiment/model_source.hpp"
#include "run/experiment/reference.hpp"
#include "run/messages.hpp"
#include "run/train/health.hpp"
#include "run/train/instructions.hpp"
#include "run/train/metrics_log.hpp"
#include "spec/json.hpp"
#include "store/checkpoint_folder.hpp"

namespace keel {
namespace {

constexpr char const* origin_file = "sources.json";

SourceComparison compare_sources(Checkpoint const& checkpoint, Experiment const& experiment) {
  StoredData const stored{
      .record = checkpoint.has_file(origin_file) ? checkpoint.record(origin_file) : Value(),
      .spec = checkpoint.record(checkpoint_files::spec),
      .fingerprint = unquoted_text(saved_identity(checkpoint)["data"]["train"])};
  return {stored, experiment.data().train->origin(), ModelInputs(experiment.example_graph()),
          experiment.spec().output.dir};
}

/// The optimizer's state would be that of another loss, and a reference the model before the run.
void require_same_objective(Checkpoint const& checkpoint, Experiment const& experiment) {
  auto const& graph = experiment.example_graph();
  auto const stored = saved_identity(checkpoint)["objective"]["name"];
  auto const earlier = stored.is_null() ? graph.task->name : stored.text();
  if (earlier == graph.objective->name) return;
  auto const& run_dir = experiment.spec().output.dir;
  throw InputError(
      {run_dir},
      fmt::format("this folder holds another experiment, whose objective is {}. To go on "
                  "to {} from its weights, set another output.dir and add {}",
                  earlier, graph.objective->name, text_override("model.from", run_dir.string())));
}

/// The checkpoint's step, if it was saved before an evaluation that the log lacks.
std::optional<StepRecord> unevaluated_step(Checkpoint const& checkpoint,
                                           std::filesystem::path const& run_dir,
                                           World const& world) {
  if (!checkpoint.has_file(checkpoint_files::log_line)) return std::nullopt;
  std::string line;
  world.together([&] {
    auto const step = checkpoint.manifest().progress.step;
    if (world.rank() != 0 || !logged_figure(run_dir, "valid_loss", {step}).empty()) return;
    line = checkpoint.file(checkpoint_files::log_line);
  });
  line = world.broadcast(line);
  if (line.empty()) return std::nullopt;
  return record_in(parse_json(line, checkpoint.folder() / checkpoint_files::log_line));
}

}  // namespace

PackedFiles checkpoint_records(Experiment const& experiment, Job const& job, Ranking const& ranking,
                               World const& world) {
  auto files = experiment.model().hub_files;
  files[origin_file] = as_utf8(origin_record(experiment.data().train->origin()));
  bool const states_length =
      std::ranges::count(experiment.defaults(), "data.seq_len", &Default::key) == 0;
  files[RowsRecord::file] = RowsRecord{experiment.data().has_pairs, states_length}.json();
  files[checkpoint_files::model] = model_record(experiment.model());
  auto const add = [&](char const* name, Value const& record) {
    files[name] = as_utf8(pretty_json(record)) + "\n";
  };
  add(checkpoint_files::experiment, experiment_identity(experiment, world));
  auto const& spec = experiment.spec();
  add(checkpoint_files::spec,
      with_defaults(spec.resolved, {{"train.micro_batch",
                                     spec.train.micro_batch.value_or(job.batching.per_rank)}}));
  add(job_file, Value::map({{"ranks", job.mesh.ranks()},
                            {"instructions", instructions_in_use(spec, world)},
                            {"validation", ranking.validation},
                            {"best", ranking.highest_wins ? "highest" : "lowest"}}));
  if (auto table = reference_record(experiment); !table.empty())
    files[reference_file] = std::move(table);
  auto packed = pack_files(files);
  auto const& of_tokenizer = experiment.tokenizer().packed_files();
  packed.insert(of_tokenizer.begin(), of_tokenizer.end());
  return packed;
}

std::optional<std::int64_t> earlier_micro_batch(Spec const& spec, World const& world) {
  std::int64_t found = 0;
  world.together([&] {
    if (world.rank() != 0 || spec.train.micro_batch) return;
    if (stored_record(spec.output.dir, job_file)["ranks"] != Value(world.size())) return;
    auto const earlier = stored_record(spec.output.dir, checkpoint_files::spec);
    bool const is_alike = earlier["parallel"] == spec.resolved["parallel"] &&
                          earlier["train"]["batch"] == spec.resolved["train"]["batch"];
    if (is_alike) found = earlier["train"]["micro_batch"].integer();
  });
  found = world.all_gather(found).front();
  return found > 0 ? std::optional(found) : std::nullopt;
}

void resume(RunState& run, Checkpoint const& checkpoint) {
  auto const& experiment = run.experiment;
  auto& engine = run.engine;
  auto const& world = engine.world();
  auto const& run_dir = experiment.spec().output.dir;
  auto const proper = checkpoint_folder(run_dir, checkpoint.manifest().progress.step);
  if (checkpoint.folder().filename() != proper.filename()) {
    throw InputError({checkpoint.folder()}, "this checkpoint is of another step. Rename it to " +
                                                proper.filename().string() + ".");
  }
  auto const changes = changes_since(checkpoint, experiment, world);
  auto const changed = [&](std::string const& key) {
    return std::ranges::count(changes, key, &Difference::key) > 0;
  };
  std::optional<SourceComparison> sources;
  world.together([&] { sources = compare_sources(checkpoint, experiment); });
  auto const listed = describe(changes, "in the checkpoint", "now") +
                      (changed("data.train") ? sources.value().differences() : "");
  if (auto const mismatch = state_mismatch(engine, checkpoint); !mismatch.empty()) {
    // A full stop after the override would be pasted with it.
    auto const from_weights = weights_mismatch(engine.graph(), checkpoint).empty()
                                  ? ". To start there from these weights, add " +
                                        text_override("model.from", run_dir.string())
                                  : ".";
    throw InputError(
        {run_dir},
        fmt::format(
            "this folder holds another experiment{}{}\nThe checkpoint does not fit, since {}, so "
            "--resume-changed cannot carry it on. Set another output.dir{}",
            changes.empty() ? "." : ":", listed, mismatch, from_weights));
  }
  require_same_objective(checkpoint, experiment);
  if (!changes.empty() && !run.options.resume_changed) {
    throw InputError({run_dir},
                     fmt::format("this folder holds another experiment:{}\nSet another output.dir "
                                 "to start afresh, or pass --resume-changed to carry on from step "
                                 "{} with these changes.",
                                 listed, checkpoint.manifest().progress.step));
  }
  if (!changes.empty()) warn(world, "carrying on with a changed experiment:" + listed);
  if (checkpoint.has_file(job_file))
    compare_instructions(checkpoint.record(job_file), experiment.spec(), world);

  auto& progress = run.progress = checkpoint.manifest().progress;
  auto state = engine.step_state();
  progress.data_position = experiment.data().train->carry_on(
      sources.value().earlier(), progress.data_position, sources.value().matches());
  if (!changes.empty()) {
    progress.skipped_in_a_row = 0;
    // A bad loss in the next step would be the changes' doing.
    progress.healthy_step = final_healthy_step(progress);
  }
  bool const losses_are_comparable = std::ranges::all_of(changes, [](Difference const& change) {
    return change.key.starts_with("optimizer.") || change.key.starts_with("train.");
  });
  if (!losses_are_comparable)
    progress.mean_loss = progress.lowest_mean_loss = progress.loss_spread = 0;
  if (!changed("train.precision")) {
    state.loss_scale = progress.loss_scale;
    state.steps_since_rescale = progress.steps_since_rescale;
  }
  progress.loss_scale = state.loss_scale;
  state.updates = progress.updates;
  engine.set_step_state(state);
  load_state(engine, checkpoint);
  run.unlogged = unevaluated_step(checkpoint, run_dir, world);
}

}  // namespace keel
