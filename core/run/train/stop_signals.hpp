#pragma once

#include <string>

namespace keel {

/// From now on SIGTERM, SIGHUP and SIGUSR1 only ask the process to stop, and a closed pipe or a
/// file size limit gives an error instead of a signal.
void catch_stop_signals();

/// Likewise for the next Ctrl-C. Until there is something to lose, it should just end the process.
void catch_interrupt();

std::string signal_name(int signal);

}  // namespace keel
