#include "run/train/stop_signals.hpp"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <string_view>

#include "base/stop_request.hpp"

namespace keel {
namespace {

void remember_and_explain(int signal) {
  constexpr std::string_view note = "\nsaving after this step; Ctrl-C again quits without saving\n";
  int const interrupted_errno = errno;
  [[maybe_unused]] auto const written = write(STDERR_FILENO, note.data(), note.size());
  errno = interrupted_errno;
  request_stop(signal);
}

void handle(int signal, void (*handler)(int), int flags = 0) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART | flags;
  sigaction(signal, &action, nullptr);
}

}  // namespace

void catch_stop_signals() {
  handle(SIGTERM, request_stop);
  handle(SIGUSR1, request_stop);
  struct sigaction hangup = {};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) handle(SIGHUP, request_stop);  // as under nohup
  handle(SIGPIPE, SIG_IGN);
  handle(SIGXFSZ, SIG_IGN);
}

void catch_interrupt() { handle(SIGINT, remember_and_explain, static_cast<int>(SA_RESETHAND)); }

std::string signal_name(int signal) {
  if (signal == SIGUSR1) return "SIGUSR1";
  if (signal == SIGHUP) return "SIGHUP";
  return signal == SIGINT ? "SIGINT" : "SIGTERM";
}

}  // namespace keel
