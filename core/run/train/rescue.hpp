#pragma once

#include "run/train/checkpoint_keeper.hpp"

namespace keel {

/// For a catch block. Saves what the failure has left whole, and throws it on with advice. Only on
/// `meeting`, which has no other use, can the ranks find out whether all of them have failed.
[[noreturn]] void rescue(RunState& run, RunLog& log, CheckpointKeeper& keeper,
                         World const& meeting);

}  // namespace keel
