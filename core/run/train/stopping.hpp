#pragma once

#include "run/train/run_folder.hpp"
#include "run/train/train_step.hpp"

namespace keel {

/// From now on SIGTERM, SIGHUP and SIGUSR1 only ask the process to stop, and a closed pipe or a
/// file size limit gives an error instead of a signal.
void catch_stop_signals();

/// Likewise for the next Ctrl-C. Until there is something to lose, it should just end the process.
void catch_interrupt();

/// Collective, like the next. Whether a signal or `keel stop` asks the job to end, which `run.stop`
/// then says. Throws if the folder is no longer the job's.
bool heed_requests(RunState& run, RunFolder const* folder);

/// After a step: sets `run.stop` for those, and for the spec's limits, unless the run has finished.
void consider_stopping(RunState& run, RunFolder const* folder);

}  // namespace keel
