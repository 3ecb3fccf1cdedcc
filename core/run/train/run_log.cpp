#include "run/train/run_log.hpp"

#include <fmt/core.h>

#include "base/clock.hpp"
#include "base/text_file.hpp"
#include "run/experiment/prompt_data.hpp"
#include "run/messages.hpp"

namespace keel {

void RunLog::lock(std::filesystem::path const& dir, bool make) {
  world_.together([&] {
    if (world_.rank() == 0 && !folder_ && (make || has_had_a_job(dir)))
      folder_ = std::make_unique<RunFolder>(dir);
  });
}

void RunLog::say(std::string const& line) {
  if (bar_) bar_->clear();
  inform(world_, line);
}

void RunLog::attempt(std::string const& chore, std::function<void()> const& work) {
  try {
    if (folder_) work();
    failing_.erase(chore);
  } catch (std::exception const& error) {
    if (!failing_.insert(chore).second) return;
    say(fmt::format("warning: failed to {}, and going on: {}", chore, error.what()));
  }
}

void RunLog::open(RunState const& run) {
  auto const last_kept = run.progress.step - (run.unlogged ? 1 : 0);
  attempt("keep a log", [&] {
    if (auto const earlier = cut_log(folder_->path(), last_kept); !earlier.empty()) {
      auto const* const restart = "there is no checkpoint, so the run starts again from step 1; ";
      say(fmt::format("warning: {}the earlier log is now {}", run.progress.step == 0 ? restart : "",
                      earlier.string()));
    }
    metrics_.emplace(folder_->path(), last_kept);
  });
  attempt("keep the rollouts", [&] {
    auto const file = cut_rollout_log(folder_->path(), run.progress.step);
    if (samples_rollouts(run.experiment.spec())) rollouts_.emplace(file);
  });
  set_status(run, "running");
  if (folder_) bar_.emplace(run.steps);
}

void RunLog::write_rollouts(StepRecord const& record) {
  if (!rollouts_) return;
  rollouts_->add(record.rollouts);
  attempt("write the rollouts", [&] { rollouts_->flush(); });
}

void RunLog::write(RunState& run) {
  if (!run.unlogged) return;
  last_ = *run.unlogged;
  run.unlogged.reset();
  if (metrics_) attempt("write the log", [&] { metrics_->write(last_); });
  if (bar_) bar_->show(last_, run.stop.empty() ? run.last_step : last_.step);
}

void RunLog::sync() {
  try {
    if (metrics_) metrics_->sync();
    if (rollouts_) rollouts_->sync();
  } catch (std::system_error const&) {
    // A checkpoint is worth having even if its log is not safe.
  }
}

void RunLog::set_status(RunState const& run, std::string const& status, std::string const& reason) {
  attempt("write the status", [&] {
    if (!folder_->is_in_place()) return;
    write_text_file(folder_->path() / "status.json",
                    fmt::format("{{\"status\": \"{}\", \"step\": {}, \"steps\": {}{}}}\n", status,
                                run.progress.step, run.steps,
                                reason.empty() ? "" : ", \"reason\": " + to_string(Value(reason))));
  });
  status_at_ = std::chrono::steady_clock::now();
}

bool RunLog::status_is_stale() const {
  constexpr double seconds_between_statuses = 5;
  return seconds_since(status_at_) > seconds_between_statuses;
}

}  // namespace keel
