#pragma once

#include <string>

#include "run/train/run_folder.hpp"
#include "store/checkpoint_manifest.hpp"

namespace keel {

/// Keeps count of the steps skipped in a row. Returns a warning if this one was skipped, and throws
/// an explanation once there is no hope that the run will make an update again.
std::string watch_skips(StepRecord const& record, DType precision, bool is_last,
                        Progress& progress);

}  // namespace keel
