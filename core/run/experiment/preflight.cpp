#include "run/experiment/preflight.hpp"

#include <fmt/core.h>

#include <set>
#include <sstream>

#include "base/file.hpp"
#include "data/dataset.hpp"
#include "device/runtime.hpp"
#include "plan/report/summary.hpp"
#include "plan/verify/representatives.hpp"
#include "plan/verify/verify.hpp"
#include "run/experiment/agreement.hpp"
#include "run/experiment/memory_check.hpp"
#include "run/experiment/model_source.hpp"
#include "run/messages.hpp"

namespace keel {
namespace {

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
    compiler = compile_within_budget(experiment.job(world.size(), this_target(), purpose));
  });
  for (auto const& note : compiler->notes()) inform(world, note);
  return compiler;
}

void require_separate_documents(Experiment const& experiment, Compiler const& compiler) {
  if (!experiment.data().has_documents || compiler.packing() != nullptr) return;
  auto const notes = compiler.notes();
  throw InputError(
      experiment.spec().data.train.position(),
      fmt::format("some examples hold several documents, which only packing keeps "
                  "apart, but {}. Give each document a row of its own.",
                  compiler.job().pack && !notes.empty() ? notes.front() : "data.pack is false"));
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
