#include <fmt/core.h>

#include <chrono>
#include <cstdio>

#include "base/units.hpp"
#include "command.hpp"
#include "run/experiment/experiment.hpp"
#include "run/tune/search.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

/// Quoted where a shell would take them apart.
std::string to_paste(std::vector<std::string> const& overrides) {
  std::string line;
  for (auto const& setting : overrides) {
    line += line.empty() ? "" : " ";
    if (setting.find_first_of(" \t\n'\"\\$`*?[]{}()<>|&;#~!") == std::string::npos) {
      line += setting;
      continue;
    }
    line += '\'';
    for (char const letter : setting) line += letter == '\'' ? "'\\''" : std::string(1, letter);
    line += '\'';
  }
  return line.empty() ? "(the spec as it is)" : line;
}

Value value_of(Candidate const& candidate) {
  return Value::map(
      {{"overrides", Value::list({candidate.overrides.begin(), candidate.overrides.end()})},
       {"step_seconds", candidate.step_seconds},
       {"device_bytes", candidate.need.arena}});
}

[[noreturn]] void refuse(Candidate const& smallest, MachineProfile const& machine) {
  auto const& need = smallest.need;
  bool const lacks_host = need.device <= machine.memory;
  auto const bytes = lacks_host ? need.host : need.device;
  throw InputError(fmt::format(
      "nothing that was tried fits in {} of {} memory. The least is {} bytes ({}), with\n  {}\n"
      "Give it that much, or more --ranks.",
      format_bytes(lacks_host ? machine.host_memory : machine.memory),
      lacks_host ? "host" : "device", bytes, format_bytes(bytes), to_paste(smallest.overrides)));
}

class TuneCommand : public LocalCommand {
 public:
  std::vector<Argument> arguments() override {
    return spec_.with({
        {"--ranks", &ranks_, "How many ranks the job will have", true},
        {.name = "--machine",
         .variable = &machine_,
         .help = "A profile from `keel calibrate`, or a shipped one such as h100",
         .required = true,
         .value_name = "FILE|NAME"},
        {.name = "--memory",
         .variable = &memory_,
         .help = "A rank's device memory; default: the profile's",
         .value_name = "SIZE"},
        {"--seconds", &seconds_, "The longest to search for; default: 35"},
        {"--json", &json_, "Print JSON instead of text"},
    });
  }

  int run() override {
    checked_count(ranks_, "--ranks");
    if (!(seconds_ > 0))
      throw InputError(fmt::format("--seconds must be above 0, not {}.", seconds_));
    TuningTask const task{
        [&](auto const& overrides) { return load_spec(spec_.file, overrides); }, spec_.overrides,
        static_cast<int>(ranks_), machine(),
        [&](int plans, Candidate const* best) { return show_progress(plans, best); }};
    auto const tuning = tune(Experiment(spec_.file, spec_.overrides), task);
    fmt::print(stderr, "{} planned{}\n", counted(tuning.plans, "setting"),
               tuning.is_complete ? "" : "; more --seconds may find a better one");
    if (json_) {
      print_json(tuning);
    } else {
      for (auto const& candidate : tuning.fitting) {
        fmt::print("{} a step in {}\n  {}\n", format_duration(candidate.step_seconds),
                   format_bytes(candidate.need.device), to_paste(candidate.overrides));
      }
    }
    if (tuning.smallest) refuse(*tuning.smallest, task.machine);
    return 0;
  }

 private:
  MachineProfile machine() const {
    auto profile = load_machine_profile(machine_);
    if (!memory_) return profile;
    profile.memory = parse_bytes(*memory_).value_or(0);
    if (profile.memory < 1)
      throw InputError(fmt::format("--memory must be a size such as 40GiB, not '{}'.", *memory_));
    return profile;
  }

  bool show_progress(int plans, Candidate const* best) {
    constexpr double seconds_between_lines = 3;
    auto const now =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - begin_).count();
    if (now > shown_ + seconds_between_lines) {
      shown_ = now;
      fmt::print(stderr, "{} planned, {}\n", counted(plans, "setting"),
                 best == nullptr ? "none fits yet"
                                 : "the best takes " + format_duration(best->step_seconds));
    }
    return now < seconds_;
  }

  static void print_json(Tuning const& tuning) {
    Value::List candidates;
    for (auto const& candidate : tuning.fitting) candidates.push_back(value_of(candidate));
    auto result = Value::map({{"candidates", Value::list(std::move(candidates))}});
    if (tuning.smallest) result = result.with("smallest", value_of(*tuning.smallest));
    fmt::print("{}\n", pretty_json(result));
  }

  SpecArguments spec_;
  std::int64_t ranks_ = 0;
  std::string machine_;
  std::optional<std::string> memory_;
  double seconds_ = 35;
  bool json_ = false;
  std::chrono::steady_clock::time_point begin_ = std::chrono::steady_clock::now();
  double shown_ = 0;
};

Registration<TuneCommand> const tune_command{
    "tune", "Find the fastest layout, micro-batch and recompute that fit a machine"};

}  // namespace
}  // namespace keel
