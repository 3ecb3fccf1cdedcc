#include "base/stop_request.hpp"

#include <atomic>

namespace keel {
namespace {

std::atomic<int> received = 0;

}  // namespace

void request_stop(int signal) { received = signal; }

int stop_signal() { return received; }

void heed_stop_request() {
  if (stop_signal() != 0) throw Stopped();
}

}  // namespace keel
