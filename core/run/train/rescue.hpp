#pragma once

#include <string>
#include <vector>

#include "run/train/checkpoint_keeper.hpp"

namespace keel {

/// On rank 0, for a run that has diverged: sets its unhealthy checkpoints aside, and returns what
/// to tell the user. `command` is the words that started the job.
std::string fall_back(CheckpointKeeper const& keeper, RunFolder const& folder,
                      Progress const& progress, OptimizerSpec const& optimizer,
                      std::vector<std::string> command);

/// Whether all ranks of `meeting` come here within its watchdog's time. They do after a failure
/// that they have agreed on, and not while some still wait for one that failed alone.
bool all_ranks_arrive(World const& meeting);

}  // namespace keel
