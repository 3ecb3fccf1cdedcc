#include "run/rollouts/reward_command.hpp"

#include <fmt/core.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <csignal>
#include <cstring>
#include <keel/data_row.hpp>
#include <sstream>
#include <system_error>
#include <thread>

#include "base/clock.hpp"
#include "base/file.hpp"
#include "base/shell.hpp"
#include "base/units.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

/// Stands in for a pipe. It never fills up, and a process that outlives the command cannot hold it
/// open.
class MemoryFile {
 public:
  MemoryFile() : descriptor_(memfd_create("keel-reward", MFD_CLOEXEC)) {
    if (descriptor_ < 0) throw std::system_error(errno, std::generic_category(), "memfd_create");
  }
  ~MemoryFile() { close(descriptor_); }
  MemoryFile(MemoryFile const&) = delete;
  MemoryFile& operator=(MemoryFile const&) = delete;

  int descriptor() const { return descriptor_; }
  /// With a position of its own.
  File open() const { return File::open_or_create(fmt::format("/proc/self/fd/{}", descriptor_)); }

 private:
  int descriptor_;
};

/// Without the variables by which a program that uses MPI would take itself for one of our ranks.
std::vector<char*> environment_of_command() {
  std::vector<char*> kept;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    std::string_view const text(*entry);
    bool const is_of_job =
        text.starts_with("PMI") || (text.starts_with("OMPI_") && !text.starts_with("OMPI_ALLOW_"));
    if (!is_of_job) kept.push_back(*entry);
  }
  kept.push_back(nullptr);
  return kept;
}

class RewardCommand {
 public:
  explicit RewardCommand(Value const& reward)
      : dir_(reward["dir"].text()), timeout_(reward["timeout"].number()) {
    for (auto const& word : reward["command"].items()) words_.push_back(word.text());
  }

  std::vector<double> scores(std::span<RolloutGroup const> groups) {
    std::size_t count = 0;
    auto input = input_.open();
    for (auto const& group : groups) {
      for (auto const& rollout : group.rollouts) {
        input.append(
            to_string(Value::map(
                {{"prompt", group.prompt}, {"completion", rollout.text}, {"row", group.row}})) +
            '\n');
        ++count;
      }
    }
    return parsed(output_of(start(), count), count);
  }

 private:
  [[noreturn]] void fail(std::string const& what) const {
    throw std::runtime_error(fmt::format("the reward command `{}` {}", shell_line(words_), what));
  }

  /// In a process group of its own: Ctrl-C is to save after this step, not to fail it.
  pid_t start() {
    std::vector<char*> arguments;
    for (auto& word : words_) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input_.descriptor(), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output_.descriptor(), STDOUT_FILENO);
    posix_spawn_file_actions_addchdir_np(&actions, dir_.c_str());
    sigset_t signals;
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    posix_spawnattr_setflags(
        &attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
    pid_t child = 0;
    int const error = posix_spawnp(&child, arguments[0], &actions, &attributes, arguments.data(),
                                   environment_of_command().data());
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (error == 0) return child;
    fail(
        fmt::format("cannot be started in {}: {}. Name a program on the PATH, or an executable "
                    "file as ./NAME.",
                    dir_, std::strerror(error)));
  }

  std::string output_of(pid_t child, std::size_t lines) const {
    auto const most_bytes = static_cast<std::int64_t>(lines + 1024) * 1024;
    auto const began = std::chrono::steady_clock::now();
    auto const output = output_.open();
    int status = 0;
    pid_t ended = 0;
    while ((ended = waitpid(child, &status, WNOHANG)) == 0) {
      bool const is_late = seconds_since(began) > timeout_;
      if (is_late || output.size() > most_bytes) {
        kill(-child, SIGKILL);
        waitpid(child, &status, 0);
        if (!is_late) break;
        fail(
            fmt::format("was killed after {:g}s, its time limit. If it needs longer, raise its "
                        "`timeout`.",
                        timeout_));
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    if (ended < 0) fail(fmt::format("cannot be waited for: {}.", std::strerror(errno)));
    if (output.size() > most_bytes)
      fail(fmt::format("printed over {} for {}.{}", format_bytes(most_bytes),
                       counted(static_cast<std::int64_t>(lines), "completion"), advice));
    if (WIFSIGNALED(status))
      fail(fmt::format("was ended by a signal: {}.", strsignal(WTERMSIG(status))));
    if (WEXITSTATUS(status) != 0) fail(fmt::format("failed with status {}.", WEXITSTATUS(status)));
    return output.read(0, output.size());
  }

  std::vector<double> parsed(std::string text, std::size_t count) const {
    text.erase(text.find_last_not_of(" \t\r\n") + 1);
    std::vector<double> scores;
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
      auto const word = trimmed(line.substr(0, line.find_last_not_of('\r') + 1));
      auto const* const end = word.data() + word.size();
      auto& score = scores.emplace_back(NAN);
      if (word == "null" ||
          (std::from_chars(word.data(), end, score).ptr == end && std::isfinite(score)))
        continue;
      fail(fmt::format("printed {} as line {}.{}", to_string(Value(as_utf8(word.substr(0, 60)))),
                       scores.size(), advice));
    }
    if (scores.size() == count) return scores;
    fail(fmt::format("printed {} for {}.{}", counted(std::ssize(scores), "line"),
                     counted(static_cast<std::int64_t>(count), "completion"), advice));
  }

  static constexpr char const* advice =
      " It has to print a finite number or null for each line that it reads, and anything else to "
      "standard error.";

  std::vector<std::string> words_;
  std::string dir_;
  double timeout_;
  MemoryFile input_;
  MemoryFile output_;
};

}  // namespace

std::vector<double> scores_of_command(Value const& reward, std::span<RolloutGroup const> groups) {
  return RewardCommand(reward).scores(groups);
}

}  // namespace keel
