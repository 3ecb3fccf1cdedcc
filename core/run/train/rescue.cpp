#include "run/train/rescue.hpp"

#include <fmt/core.h>

#include "base/shell.hpp"
#include "run/experiment/changes.hpp"
#include "run/train/health.hpp"
#include "store/checkpoint.hpp"
#include "store/checkpoint_folder.hpp"

namespace keel {
namespace {

/// For a run that has diverged: sets its unhealthy checkpoints aside, and says how to go on.
std::string fall_back(RunState const& run, RunFolder const& folder,
                      CheckpointKeeper const& keeper) {
  auto const& progress = run.progress;
  auto const& optimizer = run.experiment.spec().optimizer;
  auto command = run.options.command;
  auto const healthy = keeper.last_healthy(final_healthy_step(progress));
  bool const has_later = keeper.newest_until(progress.step) != healthy;
  set_aside_checkpoints(folder.path(), healthy.value_or(0), "diverged");

  std::string advice = "\nNo checkpoint is from before the trouble.";
  double rate = optimizer.lr / 10;
  if (healthy) {
    auto const checkpoint = checkpoint_folder(folder.path(), *healthy);
    advice = fmt::format("\nThe last healthy checkpoint is {}.", checkpoint.string());
    // If the rate was raised on a resume, the earlier one is known to work.
    auto const earlier = saved_identity(Checkpoint(checkpoint))["optimizer"]["lr"].number();
    if (earlier < optimizer.lr) rate = earlier;
    // The resume will cut the log back to it.
    if (has_later) copy_log(folder.path());
  }
  if (has_later) advice += " Later ones are now named step-N.diverged.";

  std::erase_if(command, [](std::string const& word) { return word.starts_with("optimizer.lr="); });
  command.push_back(fmt::format("optimizer.lr={:g}", rate));
  if (optimizer.schedule.min_lr > rate) {
    command.push_back(fmt::format("optimizer.schedule.min_lr={:g}",
                                  optimizer.schedule.min_lr * rate / optimizer.lr));
  }
  if (healthy) command.emplace_back("--resume-changed");
  advice +=
      healthy ? " To carry on from it at a lower rate:\n " : " To start again at a lower rate:\n ";
  return advice + " " + shell_line(command);
}

/// They do after a failure that they have agreed on, and not while some still wait for one that
/// failed alone.
bool all_ranks_arrive(World const& meeting) {
  constexpr double seconds = 5;
  meeting.set_watchdog(seconds);
  try {
    meeting.barrier();
    return true;
  } catch (std::exception const&) {
    return false;
  }
}

/// Returns a line that says how that went.
std::string save_after_failure(RunState& run, RunLog& log, CheckpointKeeper& keeper) try {
  auto const& world = run.engine.world();
  auto const* const folder = log.folder();
  bool const moved =
      world.all_gather(folder != nullptr && !folder->is_in_place() ? 1 : 0).front() != 0;
  if (moved) keeper.follow_folder();
  if (!moved && keeper.has_failed()) return {};
  if (!run.is_due_an_evaluation()) log.write(run);
  keeper.save();
  keeper.finish_save();
  // Any rank may be the one to report the failure.
  auto const dir = world.broadcast(folder != nullptr ? folder->path().string() : "");
  return fmt::format("\nStep {} is saved in {}.{}", run.progress.step,
                     checkpoint_folder(dir, run.progress.step).string(),
                     moved ? " To carry on, set " + text_override("output.dir", dir) : "");
} catch (std::exception const& error) {
  return fmt::format("\nSaving failed too: {}", error.what());
}

}  // namespace

void rescue(RunState& run, RunLog& log, CheckpointKeeper& keeper, World const& meeting) {
  bool const can_save =
      run.weights_are_whole && run.progress.updates > 0 && all_ranks_arrive(meeting);
  auto advice = can_save ? save_after_failure(run, log, keeper) : "";
  log.write(run);
  log.set_status(run, "stopped", "failure");
  try {
    throw;
  } catch (Diverged const& error) {
    log.attempt("find the last healthy checkpoint", [&] {
      if (log.folder()->is_in_place()) advice = fall_back(run, *log.folder(), keeper);
    });
    throw std::runtime_error(error.what() + run.engine.world().broadcast(advice));
  } catch (InputError const& error) {
    throw InputError(error.what() + advice);
  } catch (std::exception const& error) {
    throw std::runtime_error(error.what() + advice);
  }
}

}  // namespace keel
