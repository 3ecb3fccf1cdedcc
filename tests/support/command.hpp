#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "temp_dir.hpp"

namespace keel::test {

struct CommandOptions {
  int ranks = 0;  // under mpirun; 0: with no launcher
  std::filesystem::path working_dir = {};
  std::vector<std::string> environment = {};  // NAME=VALUE, on top of this process's
  double timeout = 300;  // seconds, after which it is killed and the test fails
};

struct CommandResult {
  int status = 0;  // 128 + the signal, if one ended it
  std::string out;
  std::string err;
};

/// A running program. If it is still there when this goes, it is killed with its children.
class RunningCommand {
 public:
  RunningCommand(std::vector<std::string> const& command, CommandOptions const& options = {});
  ~RunningCommand();
  RunningCommand(RunningCommand const&) = delete;
  RunningCommand& operator=(RunningCommand const&) = delete;

  pid_t pid() const { return pid_; }
  /// Under mpirun, the ranks that are running, in the order in which they started.
  std::vector<pid_t> children() const;
  bool running();
  CommandResult wait();

 private:
  TempDir output_;
  double timeout_;
  pid_t pid_ = 0;
  std::optional<int> status_;
};

/// The path of the `keel` under test, followed by `arguments`.
std::vector<std::string> keel_command(std::vector<std::string> const& arguments);

CommandResult run_keel(std::vector<std::string> const& arguments,
                       CommandOptions const& options = {});

/// How often `part` stands in `text`.
int occurrences(std::string const& text, std::string const& part);

}  // namespace keel::test
