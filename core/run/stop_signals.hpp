#pragma once

namespace keel {

/// From now on SIGTERM, SIGUSR1 and a first SIGINT only ask the process to stop, and a closed pipe
/// or a file size limit gives an error instead of a signal.
void catch_stop_signals();

/// The signal that asked this process to stop, or 0.
int stop_signal();

}  // namespace keel
