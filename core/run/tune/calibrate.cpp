#include "run/tune/calibrate.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>

#include "base/clock.hpp"
#include "device/device.hpp"
#include "device/host.hpp"
#include "run/engine/engine.hpp"
#include "run/engine/profile.hpp"
#include "run/experiment/experiment.hpp"
#include "run/plugins/plugin_loader.hpp"
#include "run/tune/fit_rates.hpp"
#include "run/tune/measure_links.hpp"

namespace keel {
namespace {

struct Workload {
  char const* model;
  int hidden;
  int seq;
  int batch;
};

/// For a CPU, the smallest first. A GPU gets wider and longer ones.
constexpr std::array<Workload, 7> workloads{{{"llama", 64, 32, 2},
                                             {"gpt2", 128, 64, 4},
                                             {"llama", 192, 128, 4},
                                             {"gpt2", 320, 256, 4},
                                             {"llama", 448, 512, 2},
                                             {"gpt2", 576, 128, 2},
                                             {"llama", 896, 256, 4}}};
constexpr std::size_t least_workloads = 2;
constexpr int gpu_scale = 8;
constexpr int most_steps = 15;

SpecDocument spec_of(Workload const& workload, std::string const& precision) {
  constexpr int head_size = 64;
  auto const scale = this_target().kind == Target::Kind::cuda ? gpu_scale : 1;
  auto const hidden = workload.hidden * scale;
  auto const seq = workload.seq * scale;
  bool const is_tf32 = precision == "tf32";
  return parse_spec(
      fmt::format("model: {{from: {}, with: {{vocab: {}, hidden: {}, heads: {}, layers: 2{}}}}}\n"
                  "data: {{train: {{random: 1000}}, seq_len: {}}}\n"
                  "train: {{steps: 100, batch: {}, precision: {}, tf32: {}}}\n"
                  "optimizer: {{name: adamw, lr: 1e-5}}\n",
                  workload.model, 6 * hidden, hidden, hidden / head_size,
                  std::string(workload.model) == "gpt2" ? fmt::format(", positions: {}", seq) : "",
                  seq, workload.batch, is_tf32 ? "fp32" : precision, is_tf32),
      "calibration.yaml");
}

/// Of the op that a kernel belongs to: its name goes on with a dot for a gradient, and with a plus
/// for a fused kernel.
bool only_multiplies(std::string const& kernel, Catalog const& catalog) {
  auto const op = catalog.ops.find(kernel.substr(0, kernel.find_first_of(".+")));
  return op != catalog.ops.end() && op->second.weight && op->second.weight->is_product;
}

struct TimedStep {
  double seconds = 0;
  std::vector<Profiler::Tally> tallies;  // if it was profiled
};

/// As many as `seconds` allow, but one at least.
std::vector<TimedStep> timed_steps(Experiment const& experiment, double seconds, bool profiles) {
  auto const begin = std::chrono::steady_clock::now();
  Compiler const compiler(experiment.job(1, this_target()));
  Engine engine(compiler, World::self());
  experiment.set_first_weights(engine);
  std::vector<TimedStep> steps;
  for (int step = 1; step <= most_steps && (step <= 2 || seconds_since(begin) < seconds); ++step) {
    Profiler profiler(World::self(), false);
    engine.profile_with(profiles ? &profiler : nullptr);
    experiment.feed(engine, step);
    auto const step_begin = std::chrono::steady_clock::now();
    engine.train(experiment.step_info(step));
    // The first step prepares kernels and touches memory, and does not count.
    if (step > 1) steps.push_back({seconds_since(step_begin), profiler.tallies()});
    engine.profile_with(nullptr);
  }
  return steps;
}

/// The fastest of a second's steps of each kind.
StepTimes step_times(Experiment const& experiment) {
  StepTimes times{
      HUGE_VAL,
      std::ranges::min(timed_steps(experiment, 1, false), {}, &TimedStep::seconds).seconds};
  // A profiled step's own time would include setting up the profile.
  for (auto const& step : timed_steps(experiment, 1, true)) {
    double seconds = times.waits = 0;
    for (auto const& tally : step.tallies) {
      if (tally.activity.stream != "compute") continue;
      seconds += tally.seconds;
      times.waits += static_cast<double>(tally.calls);
    }
    times.waiting = std::min(times.waiting, seconds);
  }
  return times;
}

/// Each kernel call of a step, with its median time.
void add_samples(Experiment const& experiment, double seconds, std::vector<KernelSample>& samples) {
  auto steps = timed_steps(experiment, seconds, true);
  for (std::size_t index = 0; index < steps[0].tallies.size(); ++index) {
    std::ranges::sort(steps, {}, [&](auto const& step) { return step.tallies[index].seconds; });
    auto const& [activity, calls, all_seconds] = steps[steps.size() / 2].tallies[index];
    if (calls == 0 || activity.bytes == 0 || activity.op == "copy") continue;
    samples.push_back({activity.op,
                       {activity.flops, activity.bytes, experiment.spec().train.precision},
                       all_seconds / static_cast<double>(calls),
                       only_multiplies(activity.op, experiment.catalog())});
  }
}

std::vector<KernelSample> sample_kernels(std::string const& precision, double seconds,
                                         std::shared_ptr<Catalog const> const& catalog) {
  auto const begin = std::chrono::steady_clock::now();
  std::vector<KernelSample> samples;
  for (std::size_t index = 0; index < workloads.size(); ++index) {
    auto const left = seconds - seconds_since(begin);
    if (index >= least_workloads && left < seconds / 4) break;
    add_samples(Experiment(spec_of(workloads[index], precision), catalog),
                left / static_cast<double>(workloads.size() - index), samples);
  }
  // A CPU's kernels are over when they return. On a GPU, the smallest workload shows the waits
  // best.
  if (this_target().kind == Target::Kind::cuda)
    remove_round_trips(samples, step_times(Experiment(spec_of(workloads[0], precision), catalog)));
  return samples;
}

/// A GPU's slow kernels multiply in fp32 without tensor cores, as those that mix fp32 tokens do.
void add_slow_kernels(MachineProfile& machine, Catalog const& catalog) {
  auto const& fp32 = machine.rates.at("fp32");
  auto rate = fp32.peak;
  for (auto const& [name, op] : catalog.ops) {
    if (op.mixer && fp32.kernels.contains(name))
      rate = std::min(rate, fp32.peak * fp32.kernels.at(name));
  }
  for (auto const* precision : {"bf16", "fp16"}) {
    auto& rates = machine.rates.at(precision);
    rates.kernels["slow"] = std::max(rate / rates.peak, 1e-3);
  }
}

int ranks_per_node(World const& world) {
  auto const sizes = world.all_gather(world.same_host().size());
  if (std::ranges::count(sizes, sizes[0]) == world.size()) return sizes[0];
  throw InputError("keel calibrate needs the same number of ranks on every node.");
}

}  // namespace

MachineProfile calibrate(World const& world, double seconds, std::filesystem::path const& scratch,
                         std::function<void(std::string const&)> const& report) {
  MachineProfile machine{
      .target = this_target(), .measured = true, .ranks_per_node = ranks_per_node(world)};
  bool const on_gpu = machine.target.kind == Target::Kind::cuda;
  machine.host_memory = available_host_memory() / machine.ranks_per_node;
  machine.memory = on_gpu ? available_device_memory() : machine.host_memory;

  std::vector<std::string> precisions{"fp32", "bf16", "fp16"};
  if (on_gpu) precisions.emplace_back("tf32");
  auto const catalog = std::make_shared<Catalog const>(load_catalog());
  for (auto const& precision : precisions) {
    report("timing kernels in " + precision);
    world.together([&] {
      auto const samples =
          sample_kernels(precision, seconds / static_cast<double>(precisions.size()), catalog);
      if (precision == precisions.front()) {
        machine.launch = fit_launch(samples);
        machine.memory_bandwidth = fit_bandwidth(samples, machine.launch);
      }
      machine.rates[precision] = fit_rates(samples, machine.launch, machine.memory_bandwidth);
    });
  }
  if (on_gpu) add_slow_kernels(machine, *catalog);
  report("timing links");
  measure_links(machine, world, scratch);
  return machine;
}

}  // namespace keel
