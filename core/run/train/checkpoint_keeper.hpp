#pragma once

#include <chrono>
#include <future>
#include <optional>

#include "run/engine/checkpoint_writer.hpp"
#include "run/train/best.hpp"
#include "run/train/run_log.hpp"

namespace keel {

/// Saves a job's checkpoints, and chooses those that stay: the newest, the best and the last
/// healthy one. Methods that are not const are collective.
class CheckpointKeeper {
 public:
  /// Collective. `resumed` is null for a new run. The keeper follows `run` as the job changes it.
  CheckpointKeeper(RunState const& run, RunLog& log, Ranking ranking, PackedFiles records,
                   Checkpoint const* resumed);

  /// Clears away what earlier jobs left unfinished. Throws an InputError unless the folder can be
  /// written, and has room for the checkpoints that are certain to come.
  void prepare_folder();

  /// Saves the present step, unless that has been done, with a line that the log still lacks.
  void save();
  /// After a step: saves as output.checkpoint_every says, at the job's end, and before a long
  /// evaluation. Returns whether it saved for another reason than the clock.
  bool save_if_due(double evaluation_seconds);
  /// Saves it if this evaluation is the best so far.
  void save_if_best(Figures const& validation);
  /// Call this often: it moves a save in the background along, and prunes what has become spare.
  void tend();
  /// Waits for the save under way, if any.
  void finish_save();
  /// For a job that ends: finishes the save, and prunes for the last time.
  void close();

  /// Once the folder is out of place: gives up the save under way, and goes where it now is.
  void follow_folder();

  /// Of the last checkpoint.
  std::optional<std::uint64_t> weights_hash() const { return writer_.weights_hash(); }
  bool has_failed() const { return failed_; }
  /// On rank 0: the newest checkpoint that is no later than `step`.
  std::optional<std::int64_t> newest_until(std::int64_t step) const;
  /// On rank 0: the one to fall back on, if the weights of `healthy_step` are the last healthy
  /// ones.
  std::optional<std::int64_t> last_healthy(std::int64_t healthy_step) const;
  std::optional<std::int64_t> best_step() const;

 private:
  using Clock = std::chrono::steady_clock;
  struct Score {
    std::int64_t step = 0;
    double badness = 0;
  };

  double badness(double figure) const { return ranking_.highest_wins ? -figure : figure; }
  /// Whether output.checkpoint_every's time has passed, or a save can be afforded within its share.
  bool is_overdue() const;
  void announce();
  void advance(bool wait);
  /// Runs a part of a save, and explains its failure.
  void guarded(std::function<void()> const& work);
  void prune(std::int64_t healthy_step);
  void finish_pruning();

  RunState const& run_;
  RunLog& log_;
  World world_ = run_.engine.world();
  OutputSpec const& output_ = run_.experiment.spec().output;
  Progress const& progress_ = run_.progress;
  RunFolder* folder_ = log_.folder();
  CheckpointWriter writer_;
  Ranking ranking_;
  /// On rank 0: how many of the newest, or 0 if there is room only for the last.
  std::int64_t keep_ = output_.keep_checkpoints;

  std::int64_t saved_step_ = progress_.step;
  std::int64_t begun_step_ = progress_.step;
  bool failed_ = false;
  Clock::time_point begun_at_ = Clock::now();
  double pause_seconds_ = 0;  // of the last save
  std::optional<Clock::time_point> announced_at_;
  bool is_routine_ = false;  // whether the save under way is due to the share alone
  std::optional<Score> best_;
  std::optional<Score> saved_best_;  // lags while a better one is being written
  std::int64_t pruned_as_healthy_ = 0;
  std::future<void> pruning_;
};

}  // namespace keel
