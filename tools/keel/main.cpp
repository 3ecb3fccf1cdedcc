#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <keel/error.hpp>
#include <new>

#include "base/suggest.hpp"
#include "comm/process.hpp"
#include "command.hpp"
#include "launcher.hpp"

namespace keel {
namespace {

constexpr int failed = 1;
constexpr int refused = 2;

struct Failure {
  std::string message;
  int status = failed;
};

Failure current_failure() {
  try {
    throw;
  } catch (InputError const& error) {
    return {error.what(), refused};
  } catch (std::bad_alloc const&) {
    return {"out of memory"};
  } catch (std::exception const& error) {
    return {error.what()};
  } catch (...) {
    return {"something that is not a std::exception was thrown, perhaps by a plugin"};
  }
}

/// Without starting MPI.
bool is_first_process() {
  for (auto const* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}) {
    if (auto const* rank = std::getenv(name)) return std::string_view(rank) == "0";
  }
  auto const* task = std::getenv("SLURM_PROCID");
  return task == nullptr || std::string_view(task) == "0";
}

struct Declare {
  CLI::App& parser;
  Argument const& argument;

  CLI::Option* operator()(bool* flag) const {
    return parser.add_flag(argument.name, *flag, argument.help);
  }

  template <class T>
  CLI::Option* operator()(std::optional<T>* variable) const {
    return parser.add_option_function<T>(
        argument.name, [variable](T const& value) { *variable = value; }, argument.help);
  }

  template <class T>
  CLI::Option* operator()(T* variable) const {
    return parser.add_option(argument.name, *variable, argument.help);
  }
};

void declare(CLI::App& parser, Argument const& argument) {
  auto* const option = std::visit(Declare{parser, argument}, argument.variable);
  option->required(argument.required);
  if (!argument.choices.empty()) option->check(CLI::IsMember(argument.choices));
  if (option->get_positional() || !argument.value_name.empty()) {
    option->type_name(argument.value_name);
  }
  // Else a repeatable option would swallow the positional arguments after it.
  if (!option->get_positional()) option->allow_extra_args(false);
}

void check_command_name(std::string const& word) {
  std::vector<std::string> names;
  for (auto const& entry : commands()) names.push_back(entry.name);
  if (word.starts_with('-') || std::count(names.begin(), names.end(), word) > 0) return;
  throw InputError("unknown command '" + word + "'." + did_you_mean(word, names) +
                   " `keel --help` lists the commands.");
}

/// Null if the words asked for help or the version, which has then been printed.
std::unique_ptr<Command> parse(int count, char** words) {
  CLI::App parser("Keel trains transformers from a YAML spec, on one rank or many.", "keel");
  parser.set_version_flag("--version", "keel " KEEL_VERSION);
  parser.require_subcommand(1);
  parser.get_formatter()->label("SUBCOMMAND", "COMMAND");
  parser.footer("Run `keel COMMAND --help` for a command's arguments.");
  std::sort(commands().begin(), commands().end(),
            [](auto const& a, auto const& b) { return a.name < b.name; });
  std::vector<std::pair<CLI::App*, std::unique_ptr<Command>>> candidates;
  for (auto const& entry : commands()) {
    auto* const own = parser.add_subcommand(entry.name, entry.summary)->group("Commands");
    own->footer("");
    candidates.emplace_back(own, entry.make());
    for (auto const& argument : candidates.back().second->arguments()) declare(*own, argument);
    if (auto* const parallel = dynamic_cast<ParallelCommand*>(candidates.back().second.get())) {
      declare(*own, {.name = "--ranks",
                     .variable = &parallel->ranks,
                     .help = "Start this many ranks on this machine",
                     .value_name = "N"});
    }
  }

  if (count < 2) throw InputError("no command was given.\n" + parser.help());
  check_command_name(words[1]);
  try {
    parser.parse(count, words);
  } catch (CLI::ParseError const& error) {
    if (error.get_exit_code() == 0) {
      if (is_first_process()) parser.exit(error);
      return nullptr;
    }
    std::string const command = words[1][0] == '-' ? "" : words[1] + std::string(" ");
    throw InputError(std::string(error.what()) + ". See `keel " + command + "--help`.");
  }
  for (auto& candidate : candidates) {
    if (candidate.first->parsed()) return std::move(candidate.second);
  }
  return nullptr;
}

int run_on_all_ranks(ParallelCommand& command) {
  listen_to_launcher();
  command.prepare();
  Process process;
  try {
    if (auto const size = process.world().size(); command.ranks.value_or(size) != size) {
      throw InputError(
          fmt::format("--ranks is {}, but a launcher has started this job on {}. Leave out the one "
                      "or the other.",
                      *command.ranks, size));
    }
    command.runtime = &process.runtime();
    return command.run(process.world());
  } catch (...) {
    auto const failure = current_failure();
    process.fail(failure.message, failure.status);
  }
}

int run(int count, char** words) {
  auto const command = parse(count, words);
  if (auto* const parallel = dynamic_cast<ParallelCommand*>(command.get())) {
    int const ranks = checked_count(parallel->ranks.value_or(1), "--ranks");
    if (ranks > 1 && !is_launched())
      return launch(ranks, {words + 1, words + count}, parallel->saves());
    return run_on_all_ranks(*parallel);
  }
  if (!command || !is_first_process()) return 0;
  return dynamic_cast<LocalCommand&>(*command).run();
}

}  // namespace
}  // namespace keel

int main(int count, char** words) {
  try {
    int const status = keel::run(count, words);
    if (!std::cout.flush() || std::fflush(stdout) != 0) {
      throw std::runtime_error("cannot write to standard output");
    }
    return status;
  } catch (...) {
    // The others stay silent and succeed, or the launcher might end the first before it speaks.
    if (!keel::is_first_process()) return 0;
    auto const failure = keel::current_failure();
    std::cerr << failure.message << '\n';
    return failure.status;
  }
}
