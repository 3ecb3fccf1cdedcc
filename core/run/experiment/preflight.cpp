#include "run/experiment/preflight.hpp"

#include <fmt/core.h>

#include <set>
#include <sstream>

#include "base/checksum.hpp"
#include "data/dataset.hpp"
#include "device/runtime.hpp"
#include "plan/report/summary.hpp"
#include "plan/verify/representatives.hpp"
#include "plan/verify/verify.hpp"
#include "run/experiment/agreement.hpp"
#include "run/experiment/label_leaks.hpp"
#include "run/experiment/model_source.hpp"
#include "run/messages.hpp"

namespace keel {
namespace {

/// Weights learnt with one tokenizer mean little under another.
void compare_tokenizers(Experiment const& experiment, World const& world) {
  auto const& folder = experiment.model().folder;
  if (folder.empty() || experiment.spec().data.tokenizer.is_null()) return;
  auto const* const name = "tokenizer.json";
  auto const used = experiment.tokenizer().packed_files().at(name).checksum();
  if (std::filesystem::exists(folder / name) && file_checksum(File::open(folder / name)) != used) {
    warn(world,
         "data.tokenizer differs from the one that model.from was trained with. Leave it "
         "out to use that one.");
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

void check_program(Compiler const& compiler, Program& program, World const& world) {
  require_memory(program, compiler.job(), world);
  warn_of_kernels(program, world);
  auto const representatives = representatives_of(world.all_gather(fingerprint(program)));
  world.together([&] {
    if (world.rank() > 0) return;
    // Its own is given up meanwhile, so that it never holds two.
    verify_communication(representatives, compiler.job().mesh, [&](int rank) {
      return rank == 0 ? std::exchange(program, {}) : compiler.program(rank);
    });
    program = compiler.program(0);
  });
}

}  // namespace

std::unique_ptr<Experiment> open_experiment(std::filesystem::path const& spec_file,
                                            std::vector<std::string> const& overrides,
                                            World const& world) {
  return open_experiment([&] { return load_spec(spec_file, overrides); }, world);
}

std::unique_ptr<Experiment> open_experiment(std::function<SpecDocument()> const& load,
                                            World const& world) {
  std::unique_ptr<Experiment> experiment;
  world.together([&] {
    experiment = std::make_unique<Experiment>(load());
    refuse_label_leaks(experiment->example_graph(), experiment->spec().model.from.position());
  });
  require_same_spec(*experiment, world);
  world.set_watchdog(experiment->spec().train.watchdog);
  return experiment;
}

void open_data(Experiment const& experiment, World const& world) {
  world.together([&] { experiment.data(); });
  require_same(Value::map({{"data.train", "checksum " + experiment.data().fingerprint}}), world);
  for (auto const& note : experiment.data().notes) inform(world, note);
  compare_tokenizers(experiment, world);
}

Compiled compile_for(Experiment const& experiment, Purpose purpose, World const& world,
                     MicroBatchChoice const& choice) {
  auto spec = experiment.spec();
  bool const chooses = !spec.train.micro_batch;
  auto const job_with = [&](std::optional<std::int64_t> micro_batch) {
    spec.train.micro_batch = micro_batch;
    return experiment.job(spec, world.size(), this_target(), purpose);
  };
  Compiled compiled;
  auto const compile = [&](std::optional<std::int64_t> micro_batch) {
    world.together([&] {
      compiled = {};
      compiled.compiler =
          compile_within_budget(job_with(micro_batch), chooses ? job_with : Resize());
      compiled.program = compiled.compiler->program(world.rank());
    });
  };
  compile(chooses ? choice.preferred : spec.train.micro_batch);
  if (chooses) {
    auto const& job = compiled.compiler->job();
    auto const fitting = micro_batch_at_hand(compiled.program, job, world, choice.memory_share);
    if (fitting != job.batching.per_rank) compile(fitting);
  }
  for (auto const& note : compiled.compiler->notes()) inform(world, note);
  check_program(*compiled.compiler, compiled.program, world);
  return compiled;
}

void require_separate_documents(Experiment const& experiment, Compiler const& compiler) {
  if (!experiment.data().has_documents || compiler.packing() != nullptr) return;
  auto const notes = compiler.notes();
  auto const& graph = experiment.example_graph();
  bool const is_by_design = graph.objective->documents_with(graph.objective_options) > 1;
  throw InputError(
      experiment.spec().data.train.position(),
      fmt::format(
          "some examples hold several documents, which only packing keeps apart, but {1}.{0}",
          is_by_design ? " This objective needs packing." : " Give each document a row of its own.",
          compiler.job().pack && !notes.empty() ? notes.front() : "data.pack is false"));
}

}  // namespace keel
