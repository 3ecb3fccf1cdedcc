#include <fmt/core.h>

#include "command.hpp"
#include "device/host.hpp"
#include "plan/report/plan_report.hpp"
#include "plan/simulate/forecast.hpp"
#include "plan/simulate/step_timer.hpp"
#include "run/experiment/experiment.hpp"
#include "run/experiment/experiment_data.hpp"
#include "run/experiment/memory_check.hpp"
#include "run/experiment/prompt_data.hpp"
#include "run/experiment/reference.hpp"
#include "run/report/plan_page.hpp"
#include "run/train/training.hpp"
#include "run/tune/example_sizes.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

/// The fewest ranks that the spec's layouts can run on.
int least_ranks(Spec const& spec) {
  std::int64_t ranks = 1;
  for (auto const& layout : spec.parallel) {
    auto const& degree = layout.options["degree"];
    if (!degree.is_null())
      ranks = checked_count(ranks * checked_count(degree.integer(), "a degree"), "the ranks");
  }
  return static_cast<int>(ranks);
}

/// What each rank would choose if all of them ran on this machine.
int threads_here(int ranks) {
  auto facts = host_facts();
  auto const cores = facts.cores.at(0);
  facts.cores.assign(std::min<std::size_t>(ranks, cores.size()), cores);
  return choose_share(facts).threads;
}

/// Unset if they depend on data that is not here, as when planning for another machine.
std::optional<std::int64_t> steps_of(Experiment const& experiment) {
  try {
    return experiment.steps();
  } catch (InputError const&) {
    return std::nullopt;
  }
}

/// True where the memory is not known: on a GPU, or with more ranks than this machine would run.
bool has_room(PlanSummary const& summary, Job const& job,
              std::optional<MachineProfile> const& machine) {
  MemoryNeed need;
  std::int64_t of_all_ranks = 0;
  for (auto const& rank : summary.ranks) {
    need.add(rank.arenas, job);
    of_all_ranks += std::ssize(rank.ranks) * (rank.arenas.device + rank.arenas.host);
  }
  if (machine) return need.share_of(*machine) <= usable_share;
  auto const ranks = job.mesh.ranks();
  bool const runs_here =
      job.target.kind == Target::Kind::cpu && ranks <= std::ssize(usable_cores());
  return !runs_here || of_all_ranks <= usable_host_memory(available_host_memory(), ranks);
}

/// Rules out most micro-batches at the cost of one plan, where a summary may take hundreds.
bool first_rank_has_room(Compiler const& compiler, std::optional<MachineProfile> const& machine) {
  PlanSummary alone;
  alone.ranks.push_back(summarize(compiler.program(0), compiler.job().mesh));
  alone.ranks.front().ranks = {0};
  return has_room(alone, compiler.job(), machine);
}

/// With the micro-batch that the run would choose, if the spec leaves that open.
std::pair<std::unique_ptr<Compiler>, PlanSummary> plan_to_fit(
    Experiment const& experiment, int ranks, Target const& target,
    std::optional<MachineProfile> const& machine) {
  auto const resize = [&](std::int64_t micro_batch) {
    auto spec = experiment.spec();
    spec.train.micro_batch = micro_batch;
    return experiment.job(spec, ranks, target);
  };
  bool const chooses = !experiment.spec().train.micro_batch;
  int const at_once = plans_for_all_cores();
  auto compiler =
      compile_within_budget(experiment.job(ranks, target), chooses ? resize : Resize(), at_once);
  // A job that cannot fit at all is meant for another machine, so that is no error.
  auto const shrink_until = [&](auto const& fits) {
    auto const fitting = smaller_micro_batch(compiler->job(), fits, at_once);
    if (fitting > 0) compiler = std::make_unique<Compiler>(resize(fitting), nullptr, at_once);
    return fitting > 0;
  };
  auto const first_fits = [&](Compiler const& sized) {
    return first_rank_has_room(sized, machine);
  };
  auto const all_fit = [&](Compiler const& sized) {
    return has_room(summarize(sized), sized.job(), machine);
  };

  bool const may_fit = chooses && (first_fits(*compiler) || shrink_until(first_fits));
  auto summary = summarize(*compiler);
  if (may_fit && !has_room(summary, compiler->job(), machine) && shrink_until(all_fit))
    summary = summarize(*compiler);
  return {std::move(compiler), std::move(summary)};
}

class PlanCommand : public LocalCommand {
 public:
  std::vector<Argument> arguments() override {
    return spec_.with({
        {"--ranks", &ranks_,
         "How many ranks to plan for; default: the fewest that the layouts allow"},
        {.name = "--device",
         .variable = &device_,
         .help = "The hardware to plan for; default: this build's",
         .choices = {"cpu", "cuda"}},
        {"--threads", &threads_, "Threads of one rank; default: its share of this machine's cores"},
        {.name = "--machine",
         .variable = &machine_,
         .help = "Also give the time, by a profile from `keel calibrate` or one such as h100",
         .value_name = "FILE|NAME"},
        {"--placements", &placements_, "Also list how each tensor lies over the mesh"},
        {"--collectives", &collectives_, "Also list every collective with its bytes"},
        {"--json", &json_, "Print JSON instead of text"},
        {.name = "--html",
         .variable = &html_,
         .help = "Draw memory over the step",
         .value_name = "FILE"},
    });
  }

  int run() override {
    auto const machine = machine_ ? std::optional(load_machine_profile(*machine_)) : std::nullopt;
    Experiment const experiment(load_spec(spec_.file, spec_.overrides), nullptr,
                                machine ? machine->target.kind : target_here(1).kind);
    auto const ranks = ranks_ ? checked_count(*ranks_, "--ranks") : least_ranks(experiment.spec());
    auto const target = machine ? target_on(*machine) : target_here(ranks);
    auto [compiled, summary] = plan_to_fit(experiment, ranks, target, machine);
    auto const& compiler = *compiled;
    std::optional<Forecast> time;
    if (machine) {
      time = forecast(compiler, summary, *machine, experiment.spec().train, steps_of(experiment),
                      example_sizes(experiment));
      summary.pipeline_bubble = idle_share(time->stages);
    }

    if (html_) write_plan_page(summary, spec_.file, *html_, time ? &*time : nullptr);
    PlanDetails const details{placements_, collectives_};
    if (json_) {
      auto const plan = plan_as_value(compiler, summary, details);
      fmt::print("{}\n", pretty_json(time ? with_forecast(plan, *time) : plan));
      return 0;
    }
    fmt::print("{}{}", plan_as_text(compiler, summary, details),
               time ? forecast_as_text(*time) : "");
    if (auto const line = describe_defaults(experiment, compiler.job(), false); !line.empty())
      fmt::print("{}\n", line);
    for (auto const& note : compiler.notes()) fmt::print("{}\n", note);
    fmt::print("{}{}", describe_reference(experiment, compiler.job()),
               describe_rollouts(experiment.spec()));
    for (auto const& line : describe_data_quickly(experiment)) fmt::print("{}\n", line);
    return 0;
  }

 private:
  Target target_here(int ranks) const {
    auto target = this_target();
    if (device_) target.kind = *device_ == "cuda" ? Target::Kind::cuda : Target::Kind::cpu;
    target.threads = threads_ ? checked_count(*threads_, "--threads") : threads_here(ranks);
    return target;
  }

  Target target_on(MachineProfile const& machine) const {
    auto target = machine.target;
    bool const on_gpu = target.kind == Target::Kind::cuda;
    if (device_ && (*device_ == "cuda") != on_gpu) {
      throw InputError(fmt::format("--device is {}, but {} describes a {}. Leave out --device.",
                                   *device_, machine.name, on_gpu ? "GPU" : "CPU"));
    }
    if (threads_ && !on_gpu && *threads_ != target.threads) {
      throw InputError(
          fmt::format("--threads is {0}, but the rates of {1} are for {2}. Leave it "
                      "out, or calibrate with OMP_NUM_THREADS={0}.",
                      *threads_, machine.name, target.threads));
    }
    if (threads_) target.threads = checked_count(*threads_, "--threads");
    return target;
  }

  SpecArguments spec_;
  std::optional<std::int64_t> ranks_;
  std::optional<std::int64_t> threads_;
  std::optional<std::string> device_;
  std::optional<std::string> machine_;
  std::optional<std::string> html_;
  bool placements_ = false;
  bool collectives_ = false;
  bool json_ = false;
};

Registration<PlanCommand> const plan_command{
    "plan", "Show each rank's memory, FLOPs and traffic, without running"};

}  // namespace
}  // namespace keel
