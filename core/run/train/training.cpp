#include "run/train/training.hpp"

#include <fmt/core.h>
#include <malloc.h>

#include <algorithm>

#include "base/clock.hpp"
#include "base/shell.hpp"
#include "base/stop_request.hpp"
#include "base/units.hpp"
#include "data/dataset.hpp"
#include "plan/describe.hpp"
#include "plan/simulate/forecast.hpp"
#include "run/engine/checkpointing.hpp"
#include "run/engine/profile.hpp"
#include "run/experiment/evaluation.hpp"
#include "run/experiment/experiment_data.hpp"
#include "run/experiment/preflight.hpp"
#include "run/messages.hpp"
#include "run/train/baseline.hpp"
#include "run/train/checkpoint_keeper.hpp"
#include "run/train/health.hpp"
#include "run/train/job_record.hpp"
#include "run/train/progress_bar.hpp"
#include "run/train/rescue.hpp"
#include "run/train/resume.hpp"
#include "run/train/run_folder.hpp"
#include "run/train/stop_signals.hpp"
#include "store/checkpoint_folder.hpp"

namespace keel {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double seconds_between_statuses = 5;
constexpr double seconds_to_meet_after_a_failure = 5;

bool is_due(std::optional<std::int64_t> const& every, std::int64_t step) {
  return every && *every > 0 && step % *every == 0;
}

/// What one rank knows after a step or a batch of an evaluation, and all have to agree on.
struct News {
  std::int64_t tokens = 0;
  int signal = 0;
  bool asked_to_stop = false;
  bool out_of_time = false;
  bool checkpoint_due = false;
  bool evaluation_is_long = false;
  bool folder_lost = false;
};

/// Who has asked the job to stop, if anyone.
std::string request_in(News const& news) {
  if (news.signal != 0) return signal_name(news.signal);
  return news.asked_to_stop ? "keel stop" : "";
}

class Training {
 public:
  Training(Experiment const& experiment, TrainingOptions const& options, World const& world)
      : experiment_(experiment),
        spec_(experiment.spec()),
        dir_(spec_.output.dir),
        options_(options),
        world_(world),
        meeting_(world.split(0)) {
    meeting_.set_watchdog(seconds_to_meet_after_a_failure);
  }

  std::string run() {
    start();
    if (progress_.step >= last_step_ && !unlogged_) return nothing_to_do();
    world_.together([&] {
      if (speaks()) tidy_checkpoints(dir_, progress_.step);
    });
    keeper_->check_folder(last_step_);
    catch_interrupt();
    open_outputs();
    try {
      return train();
    } catch (Diverged const& error) {
      auto const saved = rescue();
      throw std::runtime_error(error.what() + advice_after_divergence(saved));
    } catch (InputError const& error) {
      throw InputError(error.what() + rescue());
    } catch (std::exception const& error) {
      throw std::runtime_error(error.what() + rescue());
    } catch (...) {
      rescue();
      throw;
    }
  }

 private:
  bool speaks() const { return world_.rank() == 0; }
  bool finished() const { return progress_.step >= steps_; }

  void say(std::string const& line) {
    if (bar_) bar_->clear();
    inform(world_, line);
  }

  /// Whatever can be refused is, before anything is written.
  void start() {
    world_.together([&] {
      if (checkpoints_in(dir_) != std::vector{dir_}) return;
      throw InputError({dir_}, "this is one checkpoint. Set output.dir to the run's folder.");
    });
    lock_folder(false);
    auto [compiler, program] =
        compile_for(experiment_, Purpose::train, world_, {earlier_micro_batch(spec_, world_)});
    compiler_ = std::move(compiler);
    if (options_.machine) {
      world_.together([&] {
        peak_share_per_token_ = share_of_peak_per_token(
            *compiler_, load_machine_profile(*options_.machine), spec_.train);
      });
    }
    Ranking ranking{.figure = spec_.output.keep_best,
                    .highest_wins = is_best_when_highest(spec_, compiler_->job().graph),
                    .valid = spec_.data.valid};
    loss_watch_.emplace(guessing_loss(compiler_->job().graph));
    open_data(experiment_, world_);
    require_separate_documents(experiment_, *compiler_);
    check_labels(experiment_, true, world_);
    steps_ = experiment_.steps();
    if (!experiment_.has_recorded_base()) experiment_.stored_weights(world_);
    ranking.validation = validation_identity(experiment_);
    engine_ =
        std::make_unique<Engine>(*compiler_, std::move(program), world_, spec_.output.scratch);
    lock_folder(true);

    auto const began = Clock::now();
    auto const checkpoint = newest_sound_checkpoint(dir_, world_);
    malloc_trim(0);  // what planning and parsing have freed would stay resident beside the plan
    if (checkpoint) {
      progress_ = resume(*engine_, experiment_, *checkpoint, options_.resume_changed);
      unlogged_ = unevaluated_step(*checkpoint, dir_, world_);
      has_new_validation_ = speaks() && !is_comparable(checkpoint->folder(), ranking);
    } else {
      experiment_.set_first_weights(*engine_);
    }
    loading_seconds_ = seconds_since(began);
    steps_ = experiment_.steps(progress_.step, progress_.data_position);
    last_step_ = std::min(steps_, spec_.train.stop_at.value_or(steps_));
    auto records = checkpoint_records(experiment_, world_);
    add_job_records(records, spec_, compiler_->job(), ranking);
    keeper_.emplace(*engine_, spec_.output, std::move(ranking), std::move(records),
                    checkpoint.get(), progress_, folder_.get(), say_);
  }

  void lock_folder(bool make) {
    world_.together([&] {
      std::error_code ignored;
      bool const wanted = make || std::filesystem::exists(dir_ / ".lock", ignored);
      if (speaks() && !folder_ && wanted) folder_ = std::make_unique<RunFolder>(dir_, say_);
    });
  }

  std::string nothing_to_do() {
    if (!speaks()) return {};
    set_status(finished() ? "finished" : "stopped", finished() ? "" : "train.stop_at");
    return fmt::format(
        "{} has already {} at step {}. Raise {} to carry on.\n", dir_.string(),
        finished() ? "finished" : "stopped", progress_.step,
        !finished() ? "train.stop_at" : (spec_.train.steps ? "train.steps" : "train.epochs"));
  }

  void open_outputs() {
    auto const& arenas = engine_->program().arenas;
    say(fmt::format("training {}, with {} on rank 0", describe(compiler_->job()),
                    format_bytes(arenas.device + arenas.host + engine_->program().bookkeeping)));
    if (!options_.hardware.empty()) say(options_.hardware);
    auto const defaults = describe_defaults(experiment_, compiler_->job(), progress_.step > 0);
    if (!defaults.empty()) say(defaults);
    if (progress_.step > 0) {
      say(fmt::format("resuming from {}, loaded in {:.2f}s",
                      checkpoint_folder(dir_, progress_.step).string(), loading_seconds_));
    }
    if (!experiment_.data().valid && (spec_.output.eval_every || spec_.output.eval_batches)) {
      warn(world_, "without data.valid there is nothing to evaluate");
    }
    if (speaks()) {
      folder_->open_log(progress_.step, unlogged_.has_value());
      if (has_new_validation_ || progress_.step == 0) {
        folder_->attempt("set the baseline aside", [&] { set_baseline_aside(dir_); });
      }
      set_status("running");
      bar_.emplace(steps_);
    }
    if (options_.profile || options_.trace) profiler_.emplace(world_, options_.trace);
  }

  std::string train() {
    // The first step is slow, since it is the first to touch its memory.
    auto const first_profiled = std::min(progress_.step + 2, last_step_);
    if (progress_.step == 0 && experiment_.data().valid && !evaluate_baseline()) {
      set_status("stopped", stop_);
      return fmt::format("stopped before step 1 ({})\n", stop_);
    }
    if (unlogged_) conclude_step(share_news(), true);
    while (!finished() && stop_.empty()) {
      if (profiler_ && progress_.step + 1 == first_profiled) engine_->profile_with(&*profiler_);
      auto const news = step();
      watch_health();
      conclude_step(news, finished() || is_due(spec_.output.eval_every, progress_.step));
    }
    if (finished()) loss_watch_->require_no_collapse(progress_);
    keeper_->close();
    set_status(stop_.empty() ? "finished" : "stopped", stop_);
    return speaks() ? outcome() + write_profiles() : write_profiles();
  }

  News step() {
    auto const began = Clock::now();
    auto const info = experiment_.step_info(progress_.step + 1, steps_);
    StepRecord record{.step = info.step, .learning_rate = info.learning_rate};
    if (spec_.train.precision == DType::f16) record.loss_scale = engine_->step_state().loss_scale;
    world_.together([&] {
      record.tokens =
          feed_dataset(*engine_, *experiment_.data().train, progress_.data_position, info.examples);
    });
    // One rank can save after a failure in forward or backward. Several would not all get that far.
    bool const in_halves = world_.size() == 1;
    if (in_halves) engine_->compute_gradients(info);
    weights_are_whole_ = false;
    record.state = in_halves ? engine_->update(info) : engine_->train(info);
    record.details = term_figures(engine_->graph(), engine_->loss_terms());

    progress_.step = info.step;
    progress_.data_position += info.examples;
    progress_.updates = record.state.updates;
    progress_.steps_since_rescale = record.state.steps_since_rescale;
    progress_.loss_scale = record.state.loss_scale;
    last_seconds_ = seconds_since(began);
    auto const news = share_news(record.tokens);
    record.tokens = news.tokens;
    record.seconds = seconds_since(began);
    if (options_.machine) record.details.emplace_back("share_of_peak", share_of_peak(record));
    unlogged_ = record;
    weights_are_whole_ = true;
    return news;
  }

  double share_of_peak(StepRecord const& record) const {
    return peak_share_per_token_ * static_cast<double>(record.tokens) / record.seconds;
  }

  News share_news(std::int64_t tokens = 0) const {
    auto const& limit = spec_.train.time_limit;
    auto const all =
        world_.all_gather(News{.tokens = tokens,
                               .signal = stop_signal(),
                               .asked_to_stop = folder_ && folder_->is_asked_to_stop(),
                               .out_of_time = limit && seconds_since(options_.started) >= *limit,
                               .checkpoint_due = keeper_->is_overdue(),
                               .evaluation_is_long = keeper_->is_worth_a_save(evaluation_seconds()),
                               .folder_lost = folder_ && !folder_->is_in_place()});
    News agreed = all.front();  // rank 0's clock decides
    for (std::size_t rank = 1; rank < all.size(); ++rank) {
      agreed.tokens += all[rank].tokens;
      agreed.signal = std::max(agreed.signal, all[rank].signal);
    }
    return agreed;
  }

  /// A guess, from the last step's time.
  double evaluation_seconds() const {
    constexpr double forward_share = 1.0 / 3;
    return forward_share * last_seconds_ * static_cast<double>(evaluation_batches(experiment_));
  }

  void watch_health() {
    loss_watch_->watch(unlogged_.value(), progress_);
    auto const warning =
        watch_skips(unlogged_.value(), spec_.train.precision, finished(), progress_);
    if (!warning.empty()) say("warning: " + warning);
  }

  /// Saves, evaluates and logs. A save comes first, with the line that the evaluation holds up.
  void conclude_step(News const& news, bool evaluation_due) {
    require_folder(news);
    if (!finished()) stop_ = reason_to_stop(news);
    bool const evaluates = evaluation_due && experiment_.data().valid;
    if (!evaluates) log_step();
    bool const saves = finished() || !stop_.empty() ||
                       is_due(spec_.output.checkpoint_steps, progress_.step) ||
                       (evaluates && news.evaluation_is_long);
    keeper_->tend();
    if (saves) keeper_->save(unlogged_);
    if (!saves && news.checkpoint_due) keeper_->save_routinely(unlogged_);
    if (evaluates) evaluate_step();
    if (saves || seconds_since(status_at_) > seconds_between_statuses) set_status("running");
  }

  /// Nothing if a request to stop cuts it short.
  std::optional<Evaluation> evaluate_unless_stopped() {
    return evaluate_while(experiment_, *engine_, [&] {
      auto const news = share_news();
      require_folder(news);
      keeper_->tend();
      auto const request = request_in(news);
      if (!request.empty()) stop_ = request;
      return request.empty();
    });
  }

  bool evaluate_baseline() {
    auto const evaluation = evaluate_unless_stopped();
    if (!evaluation) return false;
    say("before step 1" + describe_figures(evaluation->means));
    if (folder_)
      folder_->attempt("write the baseline", [&] { write_baseline(dir_, evaluation->means); });
    return true;
  }

  /// An evaluation that is cut short is made again on the resume.
  void evaluate_step() {
    if (auto const evaluation = evaluate_unless_stopped()) {
      unlogged_.value().validation = evaluation->means;
      log_step();
      keeper_->save_if_best(evaluation->means);
    } else {
      keeper_->save(unlogged_);
      log_step();
    }
  }

  void log_step() {
    logged_ = std::exchange(unlogged_, std::nullopt).value();
    if (folder_) folder_->log(logged_);
    if (bar_) bar_->show(logged_, stop_.empty() ? last_step_ : logged_.step);
  }

  std::string reason_to_stop(News const& news) const {
    if (auto request = request_in(news); !request.empty()) return request;
    if (progress_.step >= last_step_) return "train.stop_at";
    return news.out_of_time ? "train.time_limit" : "";
  }

  void require_folder(News const& news) const {
    if (!news.folder_lost) return;
    throw std::runtime_error(dir_.string() +
                             " was removed, renamed or taken over while this job ran in it.");
  }

  /// Saves what a failure has left whole, and returns a line that says how that went.
  std::string rescue() {
    std::string outcome;
    if (weights_are_whole_ && progress_.updates > 0 && all_ranks_arrive(meeting_)) {
      try {
        outcome = save_after_failure();
      } catch (std::exception const& error) {
        outcome = fmt::format("\nSaving failed too: {}", error.what());
      }
    }
    if (unlogged_) log_step();
    set_status("stopped", "failure");
    return outcome;
  }

  std::string save_after_failure() {
    bool const moved = share_news().folder_lost;
    if (moved) keeper_->follow_folder();
    if (!moved && keeper_->has_failed()) return {};
    if (unlogged_ && !is_due(spec_.output.eval_every, progress_.step) && !finished()) log_step();
    keeper_->save(unlogged_);
    keeper_->finish_save();
    // Any rank may be the one to report the failure.
    std::filesystem::path const folder = world_.broadcast(folder_ ? folder_->path().string() : "");
    return fmt::format("\nStep {} is saved in {}.{}", progress_.step,
                       checkpoint_folder(folder, progress_.step).string(),
                       moved ? " To carry on, set " + text_override("output.dir", folder) : "");
  }

  std::string advice_after_divergence(std::string const& fallback) {
    std::string advice = fallback;
    if (folder_ && folder_->is_in_place()) {
      folder_->attempt("find the last healthy checkpoint", [&] {
        advice = fall_back(*keeper_, *folder_, progress_, spec_.optimizer, options_.command);
      });
    }
    return world_.broadcast(advice);
  }

  std::string outcome() const {
    auto text =
        fmt::format("{} at step {}{}: {}\ncheckpoint: {}\n", stop_.empty() ? "finished" : "stopped",
                    logged_.step, stop_.empty() ? "" : " (" + stop_ + ")", describe_losses(logged_),
                    checkpoint_folder(dir_, logged_.step).string());
    if (options_.machine)
      text +=
          fmt::format("the last step ran at {:.1f}% of the peak\n", 100 * share_of_peak(logged_));
    if (auto const best = keeper_->best_step()) {
      text += fmt::format("best {}: {}\n", spec_.output.keep_best,
                          checkpoint_folder(dir_, *best).string());
    }
    folder_->attempt("read the baseline",
                     [&] { text += before_and_after(dir_, logged_.validation); });
    return text;
  }

  std::string write_profiles() const {
    if (!profiler_) return {};
    std::string text;
    if (options_.profile) {
      text = profiler_->write_profile(dir_ / "profile.json");
      if (!text.ends_with('\n')) text += '\n';
    }
    if (options_.trace) {
      profiler_->write_trace(dir_ / "trace.json");
      text += fmt::format("trace: {}\n", (dir_ / "trace.json").string());
    }
    return text;
  }

  void set_status(std::string const& status, std::string const& reason = {}) {
    if (folder_) folder_->set_status({status, progress_.step, steps_, reason});
    status_at_ = Clock::now();
  }

  Experiment const& experiment_;
  Spec const& spec_;
  std::filesystem::path const& dir_;
  TrainingOptions const& options_;
  World const& world_;
  World meeting_;  // where ranks find out whether all of them have failed
  Say const say_ = [this](std::string const& line) { say(line); };

  std::unique_ptr<RunFolder> folder_;  // these two on rank 0 only
  std::optional<ProgressBar> bar_;

  std::unique_ptr<Compiler> compiler_;
  std::optional<Profiler> profiler_;
  std::unique_ptr<Engine> engine_;
  Progress progress_;
  std::optional<CheckpointKeeper> keeper_;
  std::optional<LossWatch> loss_watch_;

  std::int64_t steps_ = 0;
  std::int64_t last_step_ = 0;  // of this job
  std::optional<StepRecord> unlogged_;
  StepRecord logged_;
  std::string stop_;  // why the job ends before the run does
  bool weights_are_whole_ = true;
  bool has_new_validation_ = false;
  double peak_share_per_token_ = 0;
  double loading_seconds_ = 0;
  double last_seconds_ = 0;
  Clock::time_point status_at_;
};

}  // namespace

std::string run_training(Experiment const& experiment, TrainingOptions const& options,
                         World const& world) {
  auto result = Training(experiment, options, world).run();
  return world.rank() == 0 ? result : std::string();
}

}  // namespace keel
