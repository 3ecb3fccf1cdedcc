#include "run/train/rescue.hpp"

#include <fmt/core.h>

#include "base/shell.hpp"
#include "run/experiment/changes.hpp"
#include "run/train/health.hpp"
#include "store/checkpoint.hpp"
#include "store/checkpoint_folder.hpp"

namespace keel {

std::string fall_back(CheckpointKeeper const& keeper, RunFolder const& folder,
                      Progress const& progress, OptimizerSpec const& optimizer,
                      std::vector<std::string> command) {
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

bool all_ranks_arrive(World const& meeting) {
  try {
    meeting.barrier();
    return true;
  } catch (std::exception const&) {
    return false;
  }
}

}  // namespace keel
