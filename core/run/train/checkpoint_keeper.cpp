#include "run/train/checkpoint_keeper.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/clock.hpp"
#include "base/units.hpp"
#include "run/train/health.hpp"
#include "store/checkpoint.hpp"
#include "store/checkpoint_folder.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

/// A small model saves in no time, and would do so after every step.
constexpr double least_seconds_between_saves = 5;
constexpr double seconds_between_announcements = 60;

/// Until a save has been timed.
double guessed_wait(std::int64_t bytes_of_a_rank, double share) {
  constexpr double bytes_a_second = 2.5e8;
  constexpr double longest = 600;
  return std::min(static_cast<double>(bytes_of_a_rank) / bytes_a_second / share, longest);
}

}  // namespace

CheckpointKeeper::CheckpointKeeper(RunState const& run, RunLog& log, Ranking ranking,
                                   PackedFiles records, Checkpoint const* resumed)
    : run_(run),
      log_(log),
      writer_(run.engine, std::move(records), resumed),
      ranking_(std::move(ranking)) {
  world_.together([&] {
    if (folder_ == nullptr) return;
    auto const ranked = ranked_checkpoints(folder_->path(), ranking_, progress_.step);
    if (!ranked.empty()) best_ = {ranked.front().step, badness(ranked.front().value)};
    saved_best_ = best_;
  });
}

void CheckpointKeeper::prepare_folder() {
  world_.together([&] {
    if (folder_ == nullptr) return;
    tidy_checkpoints(folder_->path(), progress_.step);
    auto const last_step = run_.last_step;
    std::error_code unknown;
    auto const space = fs::space(folder_->path(), unknown);
    // Some network file systems report no size at all.
    if (unknown || space.capacity == 0 || last_step <= progress_.step) return;
    auto const there = std::ssize(checkpoint_steps(folder_->path()));
    // An old one goes only after the new one is whole.
    auto const most = output_.keep_checkpoints + (output_.keep_best.empty() ? 1 : 2);
    auto const possible = std::max<std::int64_t>(most - there, 1);
    auto const every = output_.checkpoint_steps.value_or(last_step);
    auto const certain = std::min(possible, (last_step - 1) / every - progress_.step / every + 1);
    auto const shortage = [&](std::int64_t count) {
      auto const needed = static_cast<double>(writer_.bytes_once()) +
                          static_cast<double>(count) * static_cast<double>(writer_.bytes_each());
      if (needed <= static_cast<double>(space.available)) return std::string();
      return fmt::format(
          "there is no room for {} of {}{}: the disk has {} free. Make room, {}or set "
          "another output.dir.",
          count == 1 ? "a checkpoint" : fmt::format("{} more checkpoints", count),
          format_bytes(writer_.bytes_each()),
          writer_.bytes_once() == 0
              ? ""
              : " and frozen weights of " + format_bytes(writer_.bytes_once()),
          format_bytes(static_cast<std::int64_t>(space.available)),
          count == 1 ? "" : "lower output.keep_checkpoints, ");
    };
    if (auto const text = shortage(certain); !text.empty()) throw InputError({output_.dir}, text);
    if (output_.checkpoint_steps || shortage(possible).empty()) return;
    // Saves by the clock must not take the room of the last one.
    auto const room =
        (static_cast<std::int64_t>(space.available) - writer_.bytes_once()) / writer_.bytes_each();
    keep_ = std::max<std::int64_t>(output_.keep_checkpoints - (possible - room), 0);
    log_.say(keep_ > 0
                 ? fmt::format("the disk is short of room, so only the newest {} will stay",
                               counted(keep_, "checkpoint"))
                 : "warning: the disk has room for one more checkpoint, so there will be none by "
                   "the clock");
  });
  writer_.probe(output_.dir);
  begun_at_ = Clock::now();
}

bool CheckpointKeeper::is_overdue() const {
  if (keep_ == 0) return false;
  auto const waited = seconds_since(begun_at_);
  if (output_.checkpoint_seconds) return waited >= *output_.checkpoint_seconds;
  if (!output_.checkpoint_share || writer_.busy()) return false;
  auto const share = *output_.checkpoint_share;
  auto const wait = pause_seconds_ > 0 ? pause_seconds_ * (1 - share) / share
                                       : guessed_wait(writer_.bytes_each() / world_.size(), share);
  return waited >= std::max(wait, least_seconds_between_saves);
}

void CheckpointKeeper::guarded(std::function<void()> const& work) {
  try {
    work();
  } catch (std::exception const& error) {
    failed_ = true;
    auto const step = std::exchange(begun_step_, saved_step_);
    throw std::runtime_error(fmt::format(
        "the checkpoint of step {} was not saved: {}{}", step, error.what(),
        saved_step_ == 0
            ? ""
            : fmt::format("\nThat of step {} is unharmed, and the same command carries on from it.",
                          saved_step_)));
  }
}

void CheckpointKeeper::save() {
  if (begun_step_ == progress_.step) return;
  auto const began = Clock::now();
  finish_save();
  finish_pruning();
  begun_step_ = progress_.step;
  CheckpointWriter::Request request{folder_ != nullptr ? folder_->path() : "", progress_};
  if (run_.unlogged) request.files[checkpoint_files::log_line] = log_line(*run_.unlogged);
  request.before_commit = [this] { log_.sync(); };
  guarded([&] {
    world_.together([&] {
      if (folder_ == nullptr || folder_->is_in_place()) return;
      throw std::runtime_error("the run's folder has gone");
    });
    begun_at_ = Clock::now();
    writer_.begin(std::move(request));
  });
  pause_seconds_ = seconds_since(began);
  advance(false);
  pause_seconds_ = seconds_since(began);  // with the commit and the pruning, if they came at once
}

bool CheckpointKeeper::save_if_due(double evaluation_seconds) {
  constexpr double shortest_evaluation = 10;
  constexpr double times_a_save = 10;
  bool const at_risk = keep_ > 0 && evaluation_seconds >= std::max(shortest_evaluation,
                                                                   times_a_save * pause_seconds_);
  // Rank 0's clock decides.
  auto const [evaluation_is_long, overdue] =
      world_.all_gather(std::array{at_risk, is_overdue()}).front();
  bool const is_needed = run_.finished() || !run_.stop.empty() ||
                         run_.is_due(output_.checkpoint_steps) || evaluation_is_long;
  tend();
  if (!is_needed && !overdue) return false;
  finish_save();
  is_routine_ = !is_needed && output_.checkpoint_share.has_value();
  save();
  return is_needed;
}

void CheckpointKeeper::announce() {
  bool const is_routine = std::exchange(is_routine_, false);
  if (is_routine && announced_at_ && seconds_since(*announced_at_) < seconds_between_announcements)
    return;
  announced_at_ = Clock::now();
  log_.say(fmt::format("saved step {} in {:.2f}s{}", saved_step_, seconds_since(begun_at_),
                       output_.background_save
                           ? fmt::format(", of which training paused for {:.3f}s", pause_seconds_)
                           : ""));
}

void CheckpointKeeper::advance(bool wait) {
  bool done = false;
  guarded([&] { done = writer_.advance(wait); });
  if (!done) return;
  saved_step_ = begun_step_;
  saved_best_ = best_;
  announce();
  begun_at_ = Clock::now();
  prune(progress_.healthy_step);
}

void CheckpointKeeper::save_if_best(Figures const& validation) {
  auto const figure = std::find_if(validation.begin(), validation.end(),
                                   [&](auto const& one) { return one.first == output_.keep_best; });
  if (figure == validation.end()) return;
  Score const score{progress_.step, badness(figure->second)};
  bool const is_better = score.badness < (best_ ? best_->badness : INFINITY);
  if (world_.all_gather(is_better ? 1 : 0).front() == 0) return;
  save();
  best_ = score;
  if (!writer_.busy()) saved_best_ = best_;
}

void CheckpointKeeper::tend() {
  if (writer_.busy()) advance(false);
  bool const newest_has_proved_healthy =
      pruned_as_healthy_ < saved_step_ && saved_step_ <= progress_.healthy_step;
  if (newest_has_proved_healthy) prune(progress_.healthy_step);
}

void CheckpointKeeper::finish_save() {
  if (writer_.busy()) advance(true);
}

void CheckpointKeeper::close() {
  finish_save();
  prune(final_healthy_step(progress_));
  finish_pruning();
}

void CheckpointKeeper::follow_folder() {
  writer_.abandon();
  finish_pruning();
  world_.together([&] {
    if (folder_ != nullptr) folder_->relocate();
  });
  bool const has_this_step = folder_ != nullptr && newest_until(progress_.step) == progress_.step;
  saved_step_ = begun_step_ = world_.all_gather(has_this_step ? progress_.step : 0).front();
}

std::optional<std::int64_t> CheckpointKeeper::newest_until(std::int64_t step) const {
  auto const steps = checkpoint_steps(folder_->path());
  auto const later = steps.upper_bound(step);
  return later == steps.begin() ? std::nullopt : std::optional(*std::prev(later));
}

std::optional<std::int64_t> CheckpointKeeper::last_healthy(std::int64_t healthy_step) const {
  auto const proved = newest_until(healthy_step);
  // The next one is in doubt, since the data may be at fault, and better than starting again.
  return proved || healthy_step == 0 ? proved : newest_until(healthy_step + 1);
}

std::optional<std::int64_t> CheckpointKeeper::best_step() const {
  return saved_best_ ? std::optional(saved_best_->step) : std::nullopt;
}

void CheckpointKeeper::prune(std::int64_t healthy_step) {
  pruned_as_healthy_ = healthy_step;
  if (folder_ == nullptr || !folder_->is_in_place()) return;
  finish_pruning();
  auto const work = [this, healthy_step, best = best_step(), dir = folder_->path()] {
    prune_checkpoints(dir, std::max<std::int64_t>(keep_, 1),
                      {last_healthy(healthy_step).value_or(-1), best.value_or(-1)});
  };
  // Removing large files takes long too.
  pruning_ = std::async(output_.background_save ? std::launch::async : std::launch::deferred, work);
  if (!output_.background_save) finish_pruning();
}

void CheckpointKeeper::finish_pruning() {
  if (pruning_.valid()) log_.attempt("remove old checkpoints", [&] { pruning_.get(); });
}

}  // namespace keel
