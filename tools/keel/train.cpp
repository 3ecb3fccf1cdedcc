#include <iostream>

#include "base/stop_request.hpp"
#include "command.hpp"
#include "device/runtime.hpp"
#include "kernels/gemm.hpp"
#include "run/experiment/preflight.hpp"
#include "run/train/stop_signals.hpp"
#include "run/train/training.hpp"

namespace keel {
namespace {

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

  int run(World const& world) override {
    options_.command = {"keel", "train", spec_.file};
    options_.command.insert(options_.command.end(), spec_.overrides.begin(), spec_.overrides.end());
    try {
      auto const experiment = open_experiment(spec_.file, spec_.overrides, world);
      options_.hardware = runtime->summary() + ", multiplying with " +
                          describe_products(experiment->spec().train.precision);
      std::cout << run_training(*experiment, options_, world) << std::flush;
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
