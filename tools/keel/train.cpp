#include <iostream>

#include "base/shell.hpp"
#include "base/stop_request.hpp"
#include "command.hpp"
#include "device/runtime.hpp"
#include "kernels/gemm.hpp"
#include "run/experiment/preflight.hpp"
#include "run/train/stopping.hpp"
#include "run/train/training.hpp"

namespace keel {
namespace {

/// Collective. The words that start as many ranks again.
std::vector<std::string> launch_words(World const& world) {
  auto const ranks = std::to_string(world.size());
  if (world.size() == 1) return {program_name(), "train"};
  if (world.same_host().size() == world.size()) return {program_name(), "train", "--ranks", ranks};
  bool const by_slurm =
      std::getenv("SLURM_PROCID") != nullptr && std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr;
  return {by_slurm ? "srun" : "mpirun", "-n", ranks, program_name(), "train"};
}

class Train : public ParallelCommand {
 public:
  std::vector<Argument> arguments() override {
    return spec_.with({
        {"--resume-changed", &options_.resume_changed,
         "Carry on from the checkpoint in output.dir although the experiment has changed"},
        {"--profile", &options_.profile, "Print each op's time, FLOP/s and bytes/s"},
        {"--trace", &options_.trace, "Write trace.json, a timeline that Perfetto opens"},
        {.name = "--machine",
         .variable = &options_.machine,
         .help = "Log each step's share of this profile's peak FLOP/s",
         .value_name = "FILE|NAME"},
    });
  }

  void prepare() override { catch_stop_signals(); }

  bool saves() const override { return true; }

  int run(World const& world) override {
    options_.command = launch_words(world);
    options_.command.push_back(spec_.file);
    options_.command.insert(options_.command.end(), spec_.overrides.begin(), spec_.overrides.end());
    try {
      auto const experiment = open_experiment(spec_.file, spec_.overrides, world);
      options_.hardware = runtime->summary() + ", multiplying with " +
                          describe_products(experiment->spec().train.precision);
      auto const result = run_training(*experiment, options_, world);
      if (world.rank() == 0) std::cout << result << std::flush;
    } catch (Stopped const&) {
      if (world.rank() == 0) std::cout << "stopped on request, while preparing the data\n";
    }
    return 0;
  }

 private:
  SpecArguments spec_;
  TrainingOptions options_;
};

Registration<Train> const train_command{"train", "Train, or carry on from the newest checkpoint"};

}  // namespace
}  // namespace keel
