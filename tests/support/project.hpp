#pragma once

#include <keel/value.hpp>
#include <string>
#include <vector>

#include "command.hpp"
#include "trainer.hpp"

namespace keel::test {

/// A folder with some text and the spec of a tiny GPT-2 with dropout, for tests of `keel train`.
class Project {
 public:
  Project();

  /// The words of `keel train` with `output.dir=RUN`, and how to start it from here.
  std::vector<std::string> train_command(std::string const& run,
                                         std::vector<std::string> const& more) const;
  CommandOptions options(int ranks = 0) const;

  CommandResult train(std::string const& run, std::vector<std::string> const& more = {},
                      int ranks = 0) const;
  /// Likewise, but throws what it printed unless it succeeds.
  CommandResult must_train(std::string const& run, std::vector<std::string> const& more = {},
                           int ranks = 0) const;

  /// Any other command, in this folder.
  CommandResult run(std::vector<std::string> const& words) const {
    return run_keel(words, options());
  }

  /// How many lines metrics.jsonl has so far.
  std::int64_t logged_steps(std::string const& run = "run") const;
  Value status(std::string const& run) const;
  /// The whole lines of metrics.jsonl, without `seconds`.
  std::vector<Value> metrics(std::string const& run) const;
  /// The tensors of the newest checkpoint.
  Tensors state(std::string const& run) const;
  /// The names under checkpoints/, sorted, with spaces between them.
  std::string checkpoints(std::string const& run) const;

  /// Each file under a run folder, with its contents.
  std::map<std::string, std::string> snapshot(std::string const& run) const;

  TempDir dir;
};

/// Polls until `condition` holds. Throws if the command ends first.
void wait_until(RunningCommand& command, std::function<bool()> const& condition);

inline std::vector<std::string> operator+(std::vector<std::string> words,
                                          std::vector<std::string> const& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

inline std::string last_line(std::string const& text) {
  auto const start = text.rfind('\n', text.size() - 2) + 1;
  return text.substr(start, text.size() - start - 1);
}

inline bool contains(std::string const& text, std::string const& part) {
  return text.find(part) != std::string::npos;
}

}  // namespace keel::test
