#pragma once

#include <stdexcept>

// A request, from outside, that this process stop. Any thread may look at it.
namespace keel {

/// Safe in a signal handler.
void request_stop(int signal);

/// From now on the request lives in this file of one int, through which a launcher makes it for all
/// its ranks at once, even before they have started. Does nothing if that cannot be opened.
void share_stop_request(char const* file);

/// The signal that asked this process to stop, or 0.
int stop_signal();

/// Ends work that has nothing to save, such as tokenizing.
class Stopped : public std::runtime_error {
 public:
  Stopped() : std::runtime_error("stopped on request") {}
};

/// Throws Stopped once a stop is requested. Cheap enough for every row of a file.
void heed_stop_request();

}  // namespace keel
