#include "run/train/training.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>

#include "base/stop_request.hpp"
#include "base/units.hpp"
#include "data/dataset.hpp"
#include "plan/describe.hpp"
#include "run/engine/checkpointing.hpp"
#include "run/engine/profile.hpp"
#include "run/experiment/evaluation.hpp"
#include "run/experiment/preflight.hpp"
#include "run/messages.hpp"
#include "run/train/progress_bar.hpp"
#include "run/train/resume.hpp"
#include "run/train/run_folder.hpp"
#include "run/train/skips.hpp"
#include "run/train/stop_signals.hpp"
#include "store/checkpoint_folder.hpp"

namespace keel {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double seconds_between_statuses = 5;

double seconds_since(Clock::time_point then) {
  return std::chrono::duration<double>(Clock::now() - then).count();
}

bool is_due(std::optional<std::int64_t> const& every, std::int64_t step) {
  return every && *every > 0 && step % *every == 0;
}

std::string signal_name(std::int64_t signal) {
  if (signal == SIGUSR1) return "SIGUSR1";
  return signal == SIGINT ? "SIGINT" : "SIGTERM";
}

/// What one rank knows after a step and all have to agree on.
struct News {
  std::int64_t tokens = 0;
  std::int64_t signal = 0;
  std::int32_t out_of_time = 0;
  std::int32_t checkpoint_due = 0;
};

class Training {
 public:
  Training(Experiment const& experiment, TrainingOptions const& options, World const& world)
      : experiment_(experiment),
        spec_(experiment.spec()),
        dir_(spec_.output.dir),
        options_(options),
        world_(world) {}

  std::string run() {
    start();
    auto const last_step = std::min(steps_, spec_.train.stop_at.value_or(steps_));
    if (progress_.step >= last_step) return nothing_to_do();
    catch_interrupt();
    open_outputs();
    try {
      return train_until(last_step);
    } catch (...) {
      record_failure();
      throw;
    }
  }

 private:
  bool speaks() const { return world_.rank() == 0; }

  /// Whatever can be refused is, before anything is written.
  void start() {
    world_.together([&] {
      if (checkpoints_in(dir_) != std::vector{dir_}) return;
      throw InputError({dir_}, "this is one checkpoint. Set output.dir to the run's folder.");
    });
    lock_folder(false);
    compiler_ = compile_for(experiment_, Purpose::train, world_);
    auto program = checked_program(*compiler_, world_);
    open_data(experiment_, world_);
    steps_ = experiment_.steps();
    records_ = checkpoint_records(experiment_, world_);
    engine_ =
        std::make_unique<Engine>(*compiler_, std::move(program), world_, spec_.output.scratch);
    lock_folder(true);

    auto const began = Clock::now();
    auto const checkpoint = newest_sound_checkpoint(dir_, world_);
    if (checkpoint) {
      progress_ = resume(*engine_, experiment_, *checkpoint, options_.resume_changed);
    } else {
      experiment_.set_first_weights(*engine_);
    }
    steps_ = experiment_.steps(progress_.step, progress_.data_position);
    saved_step_ = progress_.step;
    loading_seconds_ = seconds_since(began);
  }

  void lock_folder(bool make) {
    world_.together([&] {
      std::error_code ignored;
      if (!speaks() || lock_ || !(make || std::filesystem::exists(dir_ / ".lock", ignored))) return;
      if (!lock_.emplace(dir_).held()) {
        warn(world_, "this file system has no locks: run only one job in " + dir_.string());
      }
    });
  }

  std::string nothing_to_do() {
    if (!speaks()) return {};
    bool const finished = progress_.step >= steps_;
    // The job that wrote the last checkpoint may have been killed before it could say so.
    tidy_checkpoints(dir_, progress_.step);
    prune_checkpoints(dir_, spec_.output.keep_checkpoints);
    MetricsLog::cut(dir_, progress_.step);
    set_status(finished ? "finished" : "stopped", finished ? "" : "train.stop_at");
    return fmt::format(
        "{} has already {} at step {}. Raise {} to carry on.\n", dir_.string(),
        finished ? "finished" : "stopped", progress_.step,
        !finished ? "train.stop_at" : (spec_.train.steps ? "train.steps" : "train.epochs"));
  }

  void open_outputs() {
    auto const& arenas = engine_->program().arenas;
    inform(world_, fmt::format("training {}, with {} on rank 0", describe(compiler_->job()),
                               format_bytes(arenas.device + arenas.host)));
    if (!options_.hardware.empty()) inform(world_, options_.hardware);
    if (progress_.step > 0) {
      inform(world_,
             fmt::format("resuming from {}, loaded in {:.2f}s",
                         checkpoint_folder(dir_, progress_.step).string(), loading_seconds_));
    }
    if (!experiment_.data().valid && (spec_.output.eval_every || spec_.output.eval_batches)) {
      warn(world_, "without data.valid there is nothing to evaluate");
    }
    world_.together([&] {
      if (!speaks()) return;
      tidy_checkpoints(dir_, progress_.step);
      metrics_.emplace(dir_, progress_.step);
      set_status("running");
      bar_.emplace(steps_);
    });
    if (options_.profile || options_.trace) profiler_.emplace(world_, options_.trace);
    saved_at_ = Clock::now();
  }

  std::string train_until(std::int64_t last_step) {
    // The first step is slow, since it is the first to touch its memory.
    auto const first_profiled = std::min(progress_.step + 2, last_step);
    StepRecord record;
    std::string stop;
    while (progress_.step < steps_ && stop.empty()) {
      if (profiler_ && progress_.step + 1 == first_profiled) engine_->profile_with(&*profiler_);
      News news;
      record = step(news);
      bool const finished = record.step == steps_;
      if (!finished) stop = reason_to_stop(news);
      if (experiment_.data().valid && (finished || is_due(spec_.output.eval_every, record.step))) {
        record.validation = evaluate(experiment_, *engine_).means;
      }
      if (metrics_) metrics_->write(record);
      if (bar_) bar_->show(record, stop.empty() ? last_step : record.step);
      if (auto const warning = watch_skips(record, spec_.train.precision, finished, progress_);
          !warning.empty() && bar_) {
        bar_->clear();
        warn(world_, warning);
      }
      if (finished || !stop.empty() || news.checkpoint_due != 0 ||
          is_due(spec_.output.checkpoint_steps, record.step)) {
        save();
      }
      if (seconds_since(status_at_) > seconds_between_statuses) set_status("running");
    }
    set_status(stop.empty() ? "finished" : "stopped", stop);
    return fmt::format("{} at step {}{}: {}\ncheckpoint: {}\n",
                       stop.empty() ? "finished" : "stopped", record.step,
                       stop.empty() ? "" : " (" + stop + ")", describe_losses(record),
                       checkpoint_folder(dir_, record.step).string()) +
           write_profiles();
  }

  StepRecord step(News& news) {
    auto const began = Clock::now();
    auto const info = experiment_.step_info(progress_.step + 1, steps_);
    StepRecord record{.step = info.step, .learning_rate = info.learning_rate};
    if (spec_.train.precision == DType::f16) record.loss_scale = engine_->step_state().loss_scale;
    auto const tokens =
        feed_dataset(*engine_, *experiment_.data().train, progress_.data_position, info.examples);
    record.state = engine_->train(info);

    progress_.step = info.step;
    progress_.data_position += info.examples;
    progress_.updates = record.state.updates;
    progress_.steps_since_rescale = record.state.steps_since_rescale;
    progress_.loss_scale = record.state.loss_scale;
    news = share_news(tokens);
    record.tokens = news.tokens;
    record.seconds = seconds_since(began);
    return record;
  }

  News share_news(std::int64_t tokens) const {
    auto const has_passed = [](std::optional<double> const& seconds, Clock::time_point since) {
      return seconds && seconds_since(since) >= *seconds ? 1 : 0;
    };
    auto const all = world_.all_gather(
        News{tokens, stop_signal(), has_passed(spec_.train.time_limit, options_.started),
             has_passed(spec_.output.checkpoint_seconds, saved_at_)});
    News agreed = all.front();  // rank 0's clock decides
    for (std::size_t rank = 1; rank < all.size(); ++rank) {
      agreed.tokens += all[rank].tokens;
      agreed.signal = std::max(agreed.signal, all[rank].signal);
    }
    return agreed;
  }

  std::string reason_to_stop(News const& news) const {
    if (news.signal != 0) return signal_name(news.signal);
    if (progress_.step == spec_.train.stop_at) return "train.stop_at";
    return news.out_of_time != 0 ? "train.time_limit" : "";
  }

  void save() {
    auto const began = Clock::now();
    if (metrics_) metrics_->sync();
    try {
      save_checkpoint(*engine_, dir_, progress_, records_);
    } catch (std::exception const& error) {
      throw std::runtime_error(fmt::format(
          "the checkpoint of step {} was not saved: {}{}", progress_.step, error.what(),
          saved_step_ == 0
              ? ""
              : fmt::format(
                    "\nThat of step {} is unharmed, and the same command carries on from it.",
                    saved_step_)));
    }
    if (bar_) bar_->clear();
    inform(world_, fmt::format("saved step {} in {:.2f}s", progress_.step, seconds_since(began)));
    if (speaks()) prune_checkpoints(dir_, spec_.output.keep_checkpoints);
    saved_step_ = progress_.step;
    saved_at_ = Clock::now();
    set_status("running");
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
    if (speaks()) write_status(dir_, {status, progress_.step, steps_, reason});
    status_at_ = Clock::now();
  }

  void record_failure() {
    try {
      set_status("stopped", "failure");
    } catch (std::exception const&) {
      // The failure that brought us here is the one to report.
    }
  }

  Experiment const& experiment_;
  Spec const& spec_;
  std::filesystem::path const& dir_;
  TrainingOptions const& options_;
  World const& world_;

  std::optional<RunLock> lock_;  // these three on rank 0 only
  std::optional<MetricsLog> metrics_;
  std::optional<ProgressBar> bar_;

  std::unique_ptr<Compiler> compiler_;
  std::optional<Profiler> profiler_;
  std::unique_ptr<Engine> engine_;
  FileSet records_;
  std::int64_t steps_ = 0;
  Progress progress_;
  std::int64_t saved_step_ = 0;
  double loading_seconds_ = 0;
  Clock::time_point saved_at_;
  Clock::time_point status_at_;
};

}  // namespace

std::string run_training(Experiment const& experiment, TrainingOptions const& options,
                         World const& world) {
  auto result = Training(experiment, options, world).run();
  return world.rank() == 0 ? result : std::string();
}

}  // namespace keel
