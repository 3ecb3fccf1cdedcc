#include <fmt/core.h>

#include <chrono>
#include <cstdio>

#include "base/shell.hpp"
#include "base/units.hpp"
#include "command.hpp"
#include "run/experiment/experiment.hpp"
#include "run/tune/search.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

Value value_of(Candidate const& candidate) {
  return Value::map(
      {{"overrides", Value::list({candidate.overrides.begin(), candidate.overrides.end()})},
       {"step_seconds", candidate.step_seconds},
       {"device_bytes", candidate.need.arena}});
}

[[noreturn]] void refuse(Candidate const& smallest, TuningTask const& task) {
  auto const& need = smallest.need;
  bool const lacks_host = need.device <= task.room();
  auto const bytes = lacks_host ? need.host : task.memory_for(need.device);
  bool const leaves_some = !lacks_host && task.headroom > 0;
  throw InputError(fmt::format(
      "nothing that was tried fits in {} of {} memory. The least is {} bytes ({}){}, with\n  {}\n"
      "Give it that much, or more --ranks{}.",
      format_bytes(lacks_host ? task.machine.host_memory : task.machine.memory),
      lacks_host ? "host" : "device", bytes, format_bytes(bytes),
      leaves_some ? fmt::format(", of which {:.3g}% stay free", 100 * task.headroom) : "",
      shell_line(smallest.overrides),
      !lacks_host && need.device <= task.machine.memory ? ", or --headroom 0" : ""));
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
        {"--headroom", &headroom_, "The share of that memory to leave free; default: 0.05"},
        {"--effort", &effort_, "How many times the usual work to do; default: 1"},
        {"--seconds", &seconds_, "The longest to search for, in the place of a bound on the work"},
        {"--json", &json_, "Print JSON instead of text"},
    });
  }

  int run() override {
    checked_count(ranks_, "--ranks");
    check_numbers();
    TuningTask const task{
        .load = [&](auto const& overrides) { return load_spec(spec_.file, overrides); },
        .pinned = spec_.overrides,
        .ranks = static_cast<int>(ranks_),
        .machine = machine(),
        .goes_on = [&](int plans, Candidate const* best) { return show_progress(plans, best); },
        .headroom = headroom_,
        .effort = effort_.value_or(1),
        .bounds_work = effort_ || !seconds_};
    auto const tuning =
        tune(Experiment(task.load(task.pinned), nullptr, task.machine.target.kind), task);
    fmt::print(stderr, "{} estimated, {} planned", counted(tuning.estimates, "setting"),
               tuning.plans);
    if (!tuning.is_complete)
      fmt::print(stderr, "; more {} may find a better one",
                 is_out_of_time_ ? "--seconds" : "--effort");
    fmt::print(stderr, "\n");
    if (json_) {
      print_json(tuning);
    } else {
      for (auto const& candidate : tuning.fitting) {
        fmt::print("{} a step in {}\n  {}\n", format_duration(candidate.step_seconds),
                   format_bytes(candidate.need.device), shell_line(candidate.overrides));
      }
    }
    if (tuning.smallest) refuse(*tuning.smallest, task);
    return 0;
  }

 private:
  void check_numbers() const {
    constexpr double most_effort = 1000;
    if (seconds_ && !(*seconds_ > 0))
      throw InputError(fmt::format("--seconds must be above 0, not {}.", *seconds_));
    if (effort_ && !(*effort_ > 0 && *effort_ <= most_effort)) {
      throw InputError(
          fmt::format("--effort must be above 0 and at most {}, not {}.", most_effort, *effort_));
    }
    if (!(headroom_ >= 0 && headroom_ <= 0.9)) {
      throw InputError(fmt::format(
          "--headroom must be a share from 0 to 0.9, such as 0.05 for 5%, not {}.", headroom_));
    }
  }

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
    is_out_of_time_ = seconds_ && now >= *seconds_;
    return !is_out_of_time_;
  }

  static void print_json(Tuning const& tuning) {
    Value::List candidates;
    for (auto const& candidate : tuning.fitting) candidates.push_back(value_of(candidate));
    auto result = Value::map({{"candidates", Value::list(std::move(candidates))},
                              {"estimates", tuning.estimates},
                              {"plans", tuning.plans}});
    if (tuning.smallest) result = result.with("smallest", value_of(*tuning.smallest));
    fmt::print("{}\n", pretty_json(result));
  }

  SpecArguments spec_;
  std::int64_t ranks_ = 0;
  std::string machine_;
  std::optional<std::string> memory_;
  double headroom_ = TuningTask{}.headroom;
  std::optional<double> effort_;
  std::optional<double> seconds_;
  bool json_ = false;
  std::chrono::steady_clock::time_point begin_ = std::chrono::steady_clock::now();
  double shown_ = 0;
  bool is_out_of_time_ = false;
};

Registration<TuneCommand> const tune_command{
    "tune", "Find the fastest layout, micro-batch and recompute that fit a machine"};

}  // namespace
}  // namespace keel
