#include "run/experiment/preflight.hpp"

#include <fmt/core.h>

#include <set>
#include <sstream>

#include "base/file.hpp"
#include "base/units.hpp"
#include "data/dataset.hpp"
#include "device/device.hpp"
#include "device/host.hpp"
#include "plan/report/summary.hpp"
#include "plan/verify/representatives.hpp"
#include "plan/verify/verify.hpp"
#include "run/engine/machine.hpp"
#include "run/experiment/agreement.hpp"
#include "run/experiment/model_source.hpp"
#include "run/messages.hpp"

namespace keel {
namespace {

[[noreturn]] void refuse(std::string const& shortfall, Program const& program, Job const& job,
                         int rank) {
  auto summary = summarize(program, job.mesh);
  summary.ranks = {rank};
  auto figures = to_string(summary);
  if (!figures.ends_with('\n')) figures += '\n';
  throw InputError(fmt::format(
      "the plan does not fit in memory: {}.\n{}Lower train.micro_batch, set recompute.name, shard "
      "with parallel.data.zero, or set optimizer.offload. `keel plan` shows what each one saves.",
      shortfall, figures));
}

void require_memory(Program const& program, Job const& job, World const& world) {
  bool const on_gpu = job.target.kind == Target::Kind::cuda;
  auto const& arenas = program.arenas;
  auto const neighbours = world.same_host().all_gather(arenas.host + (on_gpu ? 0 : arenas.device));
  std::int64_t needed = 0;
  for (auto const bytes : neighbours) needed += bytes;
  auto const free_on_gpu = on_gpu ? gpu_memory_for(program, world, job.mesh.degrees()) : 0;

  world.together([&] {
    if (auto const available = available_host_memory(); needed > available) {
      auto const who = neighbours.size() == 1
                           ? std::string("it needs")
                           : fmt::format("the {} ranks on this host need", neighbours.size());
      refuse(fmt::format("{} {}, but the machine and the job's cgroup leave {}", who,
                         format_bytes(needed), format_bytes(available)),
             program, job, world.rank());
    }
    if (on_gpu && arenas.device > free_on_gpu) {
      refuse(fmt::format("it needs {} on the GPU, which has {} free", format_bytes(arenas.device),
                         format_bytes(free_on_gpu)),
             program, job, world.rank());
    }
  });
}

/// Weights learnt with one tokenizer mean little under another.
void compare_tokenizers(Experiment const& experiment, World const& world) {
  auto const& folder = experiment.model().folder;
  if (folder.empty() || experiment.spec().data.tokenizer.is_null()) return;
  auto const* const name = "tokenizer.json";
  auto const& used = experiment.tokenizer().files().at(name);
  std::error_code absent;
  auto const size = std::filesystem::file_size(folder / name, absent);
  if (!absent &&
      (size != used.size() || read_whole_file(folder / name, std::ssize(used)) != used)) {
    warn(world,
         "data.tokenizer differs from the one that model.from was trained with. Leave it "
         "out to use that one.");
  }
}

/// Such a model reaches a very low loss, and learns nothing.
void warn_of_looking_ahead(Graph const& graph, World const& world) {
  if (graph.task != Task::causal_lm) return;
  for (auto const& node : graph.nodes) {
    if (node.attrs["causal"] != Value(false)) continue;
    warn(world, fmt::format("the model is to predict each next token, but {} can see it. Give that "
                            "node `causal: true`, or the model file another `task`.",
                            node.name));
    return;
  }
}

void warn_of_kernels(Program const& program, World const& world) {
  std::vector<ChosenKernel> chosen;
  add_kernel_choices(program, chosen);
  std::string lines;
  for (auto const& warning : kernel_warnings(chosen)) lines += warning + "\n";
  // Each stage of a pipeline has nodes of its own.
  std::set<std::string> said;
  for (auto const& of_rank : world.gather(lines)) {
    std::istringstream stream(of_rank);
    for (std::string line; std::getline(stream, line);) {
      if (said.insert(line).second) warn(world, line);
    }
  }
}

}  // namespace

std::unique_ptr<Experiment> open_experiment(std::filesystem::path const& spec_file,
                                            std::vector<std::string> const& overrides,
                                            World const& world) {
  std::unique_ptr<Experiment> experiment;
  world.together([&] { experiment = std::make_unique<Experiment>(spec_file, overrides); });
  require_same_spec(*experiment, world);
  world.set_watchdog(experiment->spec().train.watchdog);
  return experiment;
}

void open_data(Experiment const& experiment, World const& world) {
  world.together([&] { experiment.data(); });
  require_same(Value::map({{"data.train", "checksum " + experiment.data().fingerprint}}), world);
  for (auto const& note : experiment.data().notes) inform(world, note);
  compare_tokenizers(experiment, world);
  warn_of_looking_ahead(experiment.example_graph(), world);
}

std::unique_ptr<Compiler> compile_for(Experiment const& experiment, Purpose purpose,
                                      World const& world) {
  std::unique_ptr<Compiler> compiler;
  world.together([&] {
    compiler = std::make_unique<Compiler>(experiment.job(world.size(), this_target(), purpose));
  });
  return compiler;
}

Program checked_program(Compiler const& compiler, World const& world) {
  Program program;
  world.together([&] { program = compiler.program(world.rank()); });
  require_memory(program, compiler.job(), world);
  warn_of_kernels(program, world);
  auto const representatives = representatives_of(world.all_gather(fingerprint(program)));
  world.together([&] {
    if (world.rank() > 0) return;
    verify_communication(representatives, compiler.job().mesh,
                         [&](int rank) { return compiler.program(rank); });
  });
  return program;
}

}  // namespace keel
