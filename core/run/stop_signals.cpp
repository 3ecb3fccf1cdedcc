#include "run/stop_signals.hpp"

#include <atomic>
#include <csignal>

namespace keel {
namespace {

std::atomic<int> received = 0;

void remember(int signal) { received = signal; }

void handle(int signal, void (*handler)(int), int flags = 0) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART | flags;
  sigaction(signal, &action, nullptr);
}

}  // namespace

void catch_stop_signals() {
  handle(SIGTERM, remember);
  handle(SIGUSR1, remember);
  handle(SIGINT, remember, static_cast<int>(SA_RESETHAND));
  handle(SIGPIPE, SIG_IGN);
  handle(SIGXFSZ, SIG_IGN);
}

int stop_signal() { return received; }

}  // namespace keel
