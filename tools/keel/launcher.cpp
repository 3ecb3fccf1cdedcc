#include "launcher.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <keel/error.hpp>
#include <system_error>
#include <thread>

#include "base/shell.hpp"
#include "base/stop_request.hpp"
#include "comm/process.hpp"

namespace keel {
namespace {

constexpr char const* request_variable = "KEEL_STOP_REQUEST";
constexpr int no_launcher = 127;

int checked_call(int result, char const* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

/// The launcher has to be that of Keel's own MPI, which conda and pip put beside the program.
std::vector<std::string> launcher_words(int ranks, std::vector<std::string> const& words) {
  auto const program = std::filesystem::read_symlink("/proc/self/exe");
  auto const beside = program.parent_path() / "mpiexec";
  std::vector<std::string> all = {std::filesystem::exists(beside) ? beside.string() : "mpiexec",
                                  "-n",
                                  std::to_string(ranks),
                                  "-host",
                                  fmt::format("localhost:{}", ranks),
                                  program};
  all.insert(all.end(), words.begin(), words.end());
  return all;
}

/// Settings, unlike flags, do no harm where the MPI is not Open MPI. The user's own win.
void set_launcher_defaults() {
  constexpr std::array settings{
      std::pair{"OMPI_ALLOW_RUN_AS_ROOT", "1"}, std::pair{"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
      std::pair{"OMPI_MCA_rmaps_base_oversubscribe", "1"},
      std::pair{"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},
      // Ranks divide the cores themselves.
      std::pair{"OMPI_MCA_hwloc_base_binding_policy", "none"},
      std::pair{"PRTE_MCA_hwloc_default_binding_policy", "none"},
      // Keel explains its own failures.
      std::pair{"OMPI_MCA_orte_execute_quiet", "1"},
      // Nothing is started on another host, so a machine without ssh will do.
      std::pair{"OMPI_MCA_plm_rsh_agent", "false"}};
  for (auto const& [name, value] : settings) setenv(name, value, 0);
}

/// The ranks' output passes through here, so that a closed terminal or pipe cannot end them.
class Relay {
 public:
  explicit Relay(int to) : to_(to) {
    checked_call(pipe2(ends_.data(), O_CLOEXEC), "cannot make a pipe");
  }
  ~Relay() {
    for (int const end : ends_) close(end);
  }
  Relay(Relay const&) = delete;
  Relay& operator=(Relay const&) = delete;

  void take_over_in_child() const { dup2(ends_[1], to_); }
  pollfd watched() const { return {ends_[0], POLLIN, 0}; }
  bool has_failed() const { return failed_; }

  /// Passes on all that is there now.
  void pass_on() {
    std::array<char, 1 << 14> buffer{};
    for (auto ready = watched(); poll(&ready, 1, 0) > 0;) {
      auto const bytes = read(ends_[0], buffer.data(), buffer.size());
      if (bytes <= 0) return;
      for (ssize_t done = 0; done < bytes && !failed_;) {
        auto const written = write(to_, buffer.data() + done, bytes - done);
        failed_ = written < 0;
        done += written;
      }
    }
  }

 private:
  int to_;
  std::array<int, 2> ends_{};
  bool failed_ = false;
};

sigset_t watched_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (int const signal : {SIGINT, SIGTERM, SIGUSR1, SIGTSTP, SIGCHLD}) sigaddset(&signals, signal);
  struct sigaction hangup = {};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);  // as under nohup
  return signals;
}

[[noreturn]] void become_launcher(std::vector<std::string> words, sigset_t const& blocked) {
  setsid();  // out of the terminal's reach
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  sigprocmask(SIG_UNBLOCK, &blocked, nullptr);
  dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
  set_launcher_defaults();
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (auto& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  execvp(pointers[0], pointers.data());
  fmt::print(stderr, "--ranks needs MPI's launcher, but {} cannot be started. Put it on PATH.\n",
             words[0]);
  _exit(no_launcher);
}

/// Returns the signal if the ranks are being killed for it, else 0.
int heed_signal(int signal, pid_t launcher, bool save) {
  if (signal == SIGTSTP) {
    kill(launcher, SIGTSTP);
    raise(SIGSTOP);
    kill(launcher, SIGCONT);
    return 0;
  }
  if (!save || (signal == SIGINT && stop_signal() == SIGINT)) {
    kill(launcher, SIGTERM);
    return signal;
  }
  if (signal == SIGINT)
    std::fputs("\nsaving after this step; Ctrl-C again quits without saving\n", stderr);
  request_stop(signal);
  return 0;
}

}  // namespace

bool is_launched() { return std::getenv(request_variable) != nullptr || has_mpi_launcher(); }

void listen_to_launcher() {
  auto const* const file = std::getenv(request_variable);
  if (file == nullptr) return;
  share_stop_request(file);
  // The launcher's lock ends with it. Ranks that outlived a kill would keep the next job out.
  std::thread([descriptor = open(file, O_RDONLY | O_CLOEXEC)] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    if (flock(descriptor, LOCK_SH) == 0) kill(getpid(), SIGKILL);
  }).detach();
}

int launch(int ranks, std::vector<std::string> const& words, bool save) {
  int const request = checked_call(memfd_create("keel-stop", MFD_CLOEXEC), "cannot share memory");
  checked_call(ftruncate(request, sizeof(int)), "cannot share memory");
  auto const request_file = fmt::format("/proc/{}/fd/{}", getpid(), request);
  flock(request, LOCK_EX);  // where this fails, so does the ranks' wait for it
  setenv(request_variable, request_file.c_str(), 1);
  setenv(program_variable, program_name().c_str(), 1);
  share_stop_request(request_file.c_str());

  std::signal(SIGCHLD, SIG_DFL);
  auto const signals = watched_signals();
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  int const pending = checked_call(signalfd(-1, &signals, SFD_CLOEXEC), "cannot watch signals");
  Relay results(STDOUT_FILENO);
  Relay messages(STDERR_FILENO);
  auto command = launcher_words(ranks, words);
  pid_t const launcher = checked_call(fork(), "cannot start the launcher");
  if (launcher == 0) {
    results.take_over_in_child();
    messages.take_over_in_child();
    become_launcher(std::move(command), signals);
  }
  std::signal(SIGPIPE, SIG_IGN);

  int killed_for = 0;
  int status = 0;
  for (bool has_ended = false; !has_ended;) {
    std::array watched{pollfd{pending, POLLIN, 0}, results.watched(), messages.watched()};
    poll(watched.data(), watched.size(), -1);
    if (signalfd_siginfo info{}; watched[0].revents != 0 && read(pending, &info, sizeof info) > 0) {
      auto const signal = static_cast<int>(info.ssi_signo);
      if (signal == SIGCHLD) {
        has_ended = waitpid(launcher, &status, WNOHANG) == launcher;
      } else if (killed_for == 0) {
        killed_for = heed_signal(signal, launcher, save);
      }
    }
    messages.pass_on();
    results.pass_on();
  }
  constexpr int by_a_signal = 128;
  if (killed_for != 0) return by_a_signal + killed_for;
  if (!WIFEXITED(status) || WEXITSTATUS(status) > by_a_signal) {
    auto const signal = WIFEXITED(status) ? WEXITSTATUS(status) - by_a_signal : WTERMSIG(status);
    throw std::runtime_error(
        fmt::format("the job was ended by signal {}{}", signal,
                    signal == SIGKILL ? ", perhaps for want of memory." : "."));
  }
  if (results.has_failed() && stop_signal() == 0)
    throw std::runtime_error("cannot write to standard output");
  return WEXITSTATUS(status) == no_launcher ? 1 : WEXITSTATUS(status);
}

}  // namespace keel
