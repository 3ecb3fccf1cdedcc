#include "command.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstring>
#include <fstream>
#include <stdexcept>
#include <thread>

namespace keel::test {
namespace {

std::vector<char*> pointers(std::vector<std::string>& texts) {
  std::vector<char*> result;
  for (auto& text : texts) result.push_back(text.data());
  result.push_back(nullptr);
  return result;
}

std::vector<std::string> environment_with(std::vector<std::string> settings) {
  settings.emplace_back("OMPI_ALLOW_RUN_AS_ROOT=1");
  settings.emplace_back("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1");
  settings.emplace_back("HF_HUB_OFFLINE=1");
  auto result = settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    std::string const inherited = *entry;
    auto const name = inherited.substr(0, inherited.find('=') + 1);
    bool replaced = false;
    for (auto const& setting : settings) replaced = replaced || setting.starts_with(name);
    if (!replaced) result.push_back(inherited);
  }
  return result;
}

}  // namespace

RunningCommand::RunningCommand(std::vector<std::string> const& command,
                               CommandOptions const& options)
    : timeout_(options.timeout) {
  std::vector<std::string> words;
  if (options.ranks > 0) {
    words = {"mpirun", "--oversubscribe", "--bind-to", "none", "-n", std::to_string(options.ranks)};
  }
  words.insert(words.end(), command.begin(), command.end());
  auto environment = environment_with(options.environment);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, 0, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, 1, (output_ / "out").c_str(), O_WRONLY | O_CREAT,
                                   0600);
  posix_spawn_file_actions_addopen(&actions, 2, (output_ / "err").c_str(), O_WRONLY | O_CREAT,
                                   0600);
  if (!options.working_dir.empty()) {
    posix_spawn_file_actions_addchdir_np(&actions, options.working_dir.c_str());
  }
  // A shell starts background jobs with SIGINT ignored, and the program would inherit that.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t defaults;
  sigemptyset(&defaults);
  sigaddset(&defaults, SIGINT);
  sigaddset(&defaults, SIGHUP);
  posix_spawnattr_setsigdefault(&attributes, &defaults);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
  int const error = posix_spawnp(&pid_, words[0].c_str(), &actions, &attributes,
                                 pointers(words).data(), pointers(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::runtime_error("cannot start " + words[0] + ": " + strerror(error));
}

RunningCommand::~RunningCommand() {
  if (!running()) return;
  for (auto const child : children()) kill(child, SIGKILL);
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::vector<pid_t> RunningCommand::children() const {
  std::vector<pid_t> result;
  if (status_) return result;
  std::error_code gone;
  for (auto const& entry : std::filesystem::directory_iterator("/proc", gone)) {
    if (!std::isdigit(entry.path().filename().c_str()[0])) continue;
    std::ifstream stat(entry.path() / "stat");
    std::string line;
    if (!std::getline(stat, line)) continue;
    // "PID (NAME) STATE PARENT ..."
    auto const state = line.rfind(')') + 2;
    if (line[state] != 'Z' && std::stoi(line.substr(state + 2)) == pid_) {
      result.push_back(std::stoi(line));
    }
  }
  return result;
}

bool RunningCommand::running() {
  int status = 0;
  if (!status_ && waitpid(pid_, &status, WNOHANG) == pid_) {
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return !status_;
}

CommandResult RunningCommand::wait() {
  auto const deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(timeout_);
  while (running()) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error("the command did not end in time. It printed:\n" +
                               read_file(output_ / "err"));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return {status_.value_or(-1), read_file(output_ / "out"), read_file(output_ / "err")};
}

std::vector<std::string> keel_command(std::vector<std::string> const& arguments) {
  std::vector<std::string> command = {build_dir() / "keel"};
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

CommandResult run_keel(std::vector<std::string> const& arguments, CommandOptions const& options) {
  return RunningCommand(keel_command(arguments), options).wait();
}

int occurrences(std::string const& text, std::string const& part) {
  int count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

}  // namespace keel::test
