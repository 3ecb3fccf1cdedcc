#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <functional>
#include <keel/error.hpp>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace keel {

class Runtime;
class World;

/// One argument of a command, and the variable that receives it.
struct Argument {
  /// "SPEC" for a positional argument; "--ranks" or "-o,--output" for an option.
  std::string name;
  /// A bool makes a flag. What the variable holds beforehand is the default.
  std::variant<bool*, std::string*, std::vector<std::string>*, std::int64_t*, double*,
               std::optional<std::string>*, std::optional<std::int64_t>*, std::optional<double>*>
      variable;
  std::string help;
  bool required = false;
  std::vector<std::string> choices = {};
  std::string value_name = {};  // stands for an option's value in the help, as in "FILE"
};

/// A command of `keel`. It throws InputError for bad input; main prints messages, once.
class Command {
 public:
  virtual ~Command() = default;
  virtual std::vector<Argument> arguments() = 0;
};

/// A command that starts neither MPI nor Kokkos. Under a launcher, only the first process runs it.
class LocalCommand : public Command {
 public:
  /// Returns the exit status.
  virtual int run() = 0;
};

/// A command that runs on every rank, with MPI and Kokkos started. Only rank 0 should print.
class ParallelCommand : public Command {
 public:
  /// Runs before MPI starts, which can take seconds.
  virtual void prepare() {}
  /// Returns the exit status, which must be the same on all ranks.
  virtual int run(World const& world) = 0;

  /// Whether it saves its work when it is asked to stop.
  virtual bool saves() const { return false; }

  std::optional<std::int64_t> ranks;  // from --ranks
  /// Set before `run`.
  Runtime const* runtime = nullptr;
};

struct CommandEntry {
  std::string name;
  std::string summary;
  std::function<std::unique_ptr<Command>()> make;
};

inline std::vector<CommandEntry>& commands() {
  static std::vector<CommandEntry> all;
  return all;
}

/// A command's file ends with
///   Registration<Train> const train_command{"train", "Train a model"};
template <class SomeCommand>
struct Registration {
  Registration(char const* name, char const* summary) {
    commands().push_back({name, summary, [] { return std::make_unique<SomeCommand>(); }});
  }
};

/// For a number of ranks or threads.
inline int checked_count(std::int64_t value, char const* flag) {
  constexpr std::int64_t most = 1 << 20;
  if (value < 1 || value > most)
    throw InputError(fmt::format("{} must be from 1 to {}, not {}.", flag, most, value));
  return static_cast<int>(value);
}

/// SPEC [KEY=VALUE...], as several commands take them.
struct SpecArguments {
  std::string file;
  std::vector<std::string> overrides;

  /// These two, followed by a command's own.
  std::vector<Argument> with(std::vector<Argument> const& others = {}) {
    std::vector<Argument> all = {
        {"SPEC", &file, "The experiment's YAML file", true},
        {"OVERRIDE", &overrides, "KEY=VALUE for a key of the spec, as in train.steps=100"}};
    all.insert(all.end(), others.begin(), others.end());
    return all;
  }
};

}  // namespace keel
