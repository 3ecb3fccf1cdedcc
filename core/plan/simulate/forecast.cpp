#include "plan/simulate/forecast.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/units.hpp"
#include "plan/report/allowances.hpp"
#include "plan/simulate/machine_pace.hpp"
#include "plan/simulate/step_timer.hpp"

namespace keel {
namespace {

/// The stages' mean.
struct Breakdown {
  double compute = 0;
  double replays = 0;
  std::vector<std::pair<std::string, double>> exposed;
  double idle = 0;
};

Breakdown breakdown_of(Forecast const& forecast) {
  auto const stages = static_cast<double>(forecast.stages.size());
  Breakdown parts{.idle = idle_share(forecast.stages) * forecast.step_seconds};
  for (auto const& stage : forecast.stages) {
    parts.compute += stage.compute / stages;
    parts.replays += stage.replays / stages;
  }
  for (std::size_t stream = 0; stream < forecast.streams.size(); ++stream) {
    double sum = 0;
    for (auto const& stage : forecast.stages) sum += stage.exposed[stream];
    parts.exposed.emplace_back(forecast.streams[stream], sum / stages);
  }
  return parts;
}

/// An example of a model without sequences counts as one.
double tokens_per_step(Job const& job) {
  auto const& type = job.graph.tensors[job.graph.inputs.at(0).tensor].type;
  return static_cast<double>(job.batching.batch * (has_tokens(type) ? type.shape[1] : 1));
}

std::string verdict(Forecast const& forecast) {
  auto const& [arena, device, host] = forecast.need;
  auto const& machine = forecast.machine;
  if (device <= machine.memory && host > machine.host_memory) {
    return fmt::format("does not fit: a rank needs {} of the host's memory, and has {}",
                       format_bytes(host), format_bytes(machine.host_memory));
  }
  return fmt::format("{}: the fullest rank needs {} of {}{}",
                     forecast.fits() ? "fits" : "does not fit", format_bytes(device),
                     format_bytes(machine.memory),
                     forecast.fits() ? "" : ". `keel tune` looks for settings that do.");
}

}  // namespace

void MemoryNeed::add(ArenaSizes const& arenas, Job const& job) {
  auto with_libraries = arenas.device;
  for (auto const& assumed : library_allowances(job)) with_libraries += assumed.bytes;
  arena = std::max(arena, arenas.device);
  device = std::max(device, with_libraries);
  host = std::max(host, arenas.host + (job.target.kind == Target::Kind::cuda ? 0 : arenas.device));
}

double MemoryNeed::share_of(MachineProfile const& machine) const {
  return std::max(static_cast<double>(device) / static_cast<double>(machine.memory),
                  static_cast<double>(host) / static_cast<double>(machine.host_memory));
}

Forecast forecast(Compiler const& compiler, PlanSummary const& summary,
                  MachineProfile const& machine, TrainSpec const& train,
                  std::optional<std::int64_t> steps, ExampleSizes const& sizes) {
  auto const& job = compiler.job();
  Forecast result{machine};
  for (auto const& rank : summary.ranks) result.need.add(rank.arenas, job);
  auto const typical = typical_step(compiler, sizes);
  result.follows_data = typical.has_value();
  result.stages = StepTimer(compiler, machine_pace(machine, train, job.mesh), typical).stages();
  for (auto const& axis : job.mesh.axes) result.streams.push_back(axis.name);
  result.streams.emplace_back("offload");
  result.step_seconds = step_seconds(result.stages);
  result.tokens_per_second =
      (typical ? typical->tokens : tokens_per_step(job)) / result.step_seconds;
  result.share_of_peak =
      result.tokens_per_second * share_of_peak_per_token(compiler, machine, train);
  if (steps) result.run_seconds = static_cast<double>(*steps) * result.step_seconds;
  return result;
}

double share_of_peak_per_token(Compiler const& compiler, MachineProfile const& machine,
                               TrainSpec const& train) {
  auto const& job = compiler.job();
  return compiler.flops() / tokens_per_step(job) /
         (job.mesh.ranks() * rates_for(machine, train).peak);
}

std::string forecast_as_text(Forecast const& forecast) {
  auto const& machine = forecast.machine;
  auto text =
      fmt::format("\non {}{}\n  {}\n", machine.name,
                  machine.measured ? "" : ", whose figures are not measured", verdict(forecast));
  text += fmt::format("  {:<24}{:>9}\n", "a step", format_duration(forecast.step_seconds));
  auto const line = [&](std::string const& name, double seconds) {
    if (seconds <= 0) return;
    text += fmt::format("    {:<22}{:>9}{:>7.1f}%\n", name, format_duration(seconds),
                        100 * seconds / forecast.step_seconds);
  };
  auto const parts = breakdown_of(forecast);
  line("computation", parts.compute);
  line("replays", parts.replays);
  for (auto const& [stream, seconds] : parts.exposed) line(stream + " traffic", seconds);
  line("idle", parts.idle);
  text += fmt::format(
      "  {} tokens a second on {}, {:.1f}% of the peak\n", format_count(forecast.tokens_per_second),
      forecast.follows_data ? "the data's rows" : "full rows", 100 * forecast.share_of_peak);
  if (forecast.run_seconds)
    text += fmt::format("  {} for all training steps\n", format_duration(*forecast.run_seconds));
  return text;
}

Value with_forecast(Value plan, Forecast const& forecast) {
  auto const parts = breakdown_of(forecast);
  Value::Map exposed(parts.exposed.begin(), parts.exposed.end());
  Value::Map const added{
      {"fits", forecast.fits()},
      {"step_seconds", forecast.step_seconds},
      {"seconds", Value::map({{"computation", parts.compute},
                              {"replays", parts.replays},
                              {"traffic", Value::map(std::move(exposed))},
                              {"idle", parts.idle}})},
      {"tokens_per_second", forecast.tokens_per_second},
      {"share_of_peak", forecast.share_of_peak},
      {"run_seconds", forecast.run_seconds ? Value(*forecast.run_seconds) : Value()}};
  for (auto const& [key, value] : added) plan = plan.with(key, value);
  return plan;
}

}  // namespace keel
