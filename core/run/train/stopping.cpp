#include "run/train/stopping.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <csignal>
#include <string_view>

#include "base/clock.hpp"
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

struct Reasons {
  int signal = 0;
  bool asked_to_stop = false;
  bool out_of_time = false;
  bool folder_lost = false;
};

/// A signal to any rank counts. Of the rest, rank 0 is the judge.
Reasons gather_reasons(RunState const& run, RunFolder const* folder) {
  auto const& spec = run.experiment.spec();
  auto const all = run.engine.world().all_gather(Reasons{
      .signal = stop_signal(),
      .asked_to_stop = folder != nullptr && folder->is_asked_to_stop(),
      .out_of_time = seconds_since(run.options.started) >= spec.train.time_limit.value_or(INFINITY),
      .folder_lost = folder != nullptr && !folder->is_in_place()});
  auto agreed = all.front();
  agreed.signal = std::ranges::max(all, {}, &Reasons::signal).signal;
  if (!agreed.folder_lost) return agreed;
  throw std::runtime_error(spec.output.dir.string() +
                           " was removed, renamed or taken over while this job ran in it.");
}

std::string request_in(Reasons const& reasons) {
  switch (reasons.signal) {
    case 0: return reasons.asked_to_stop ? "keel stop" : "";
    case SIGUSR1: return "SIGUSR1";
    case SIGHUP: return "SIGHUP";
    case SIGINT: return "SIGINT";
    default: return "SIGTERM";
  }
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

bool heed_requests(RunState& run, RunFolder const* folder) {
  auto const request = request_in(gather_reasons(run, folder));
  if (!request.empty()) run.stop = request;
  return !request.empty();
}

void consider_stopping(RunState& run, RunFolder const* folder) {
  auto const reasons = gather_reasons(run, folder);
  if (run.finished()) return;
  run.stop = request_in(reasons);
  if (run.stop.empty() && run.progress.step >= run.last_step) run.stop = "train.stop_at";
  if (run.stop.empty() && reasons.out_of_time) run.stop = "train.time_limit";
}

}  // namespace keel
