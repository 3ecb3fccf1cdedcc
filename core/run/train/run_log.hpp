#pragma once

#include <set>

#include "run/train/metrics_log.hpp"
#include "run/train/progress_bar.hpp"
#include "run/train/rollout_log.hpp"
#include "run/train/run_folder.hpp"
#include "run/train/train_step.hpp"

namespace keel {

/// What a job shows its user, and notes in the run's folder. On ranks other than 0 it does nothing.
class RunLog {
 public:
  explicit RunLog(World world) : world_(std::move(world)) {}

  /// Collective. Locks the folder: with `make` in any case, else only if it has been a run's.
  void lock(std::filesystem::path const& dir, bool make);
  RunFolder* folder() const { return folder_.get(); }

  void say(std::string const& line);
  /// Does a chore that a run can go on without. A failure is a warning, once until it has worked.
  void attempt(std::string const& chore, std::function<void()> const& work);

  /// Drops the lines of the steps that will be logged again.
  void open(RunState const& run);
  /// Before that step can be saved.
  void write_rollouts(StepRecord const& record);
  /// Takes `run.unlogged`, if there is one.
  void write(RunState& run);
  StepRecord const& last() const { return last_; }
  /// For a checkpoint that is about to appear. Any thread may call this one.
  void sync();

  /// Writes status.json: running, stopped or finished.
  void set_status(RunState const& run, std::string const& status, std::string const& reason = {});
  bool status_is_stale() const;

 private:
  World world_;
  std::unique_ptr<RunFolder> folder_;
  std::optional<MetricsLog> metrics_;
  std::optional<LogFile> rollouts_;
  std::optional<ProgressBar> bar_;
  std::set<std::string> failing_;
  StepRecord last_;
  std::chrono::steady_clock::time_point status_at_;
};

}  // namespace keel
