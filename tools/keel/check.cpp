#include "run/check/check.hpp"

#include <iostream>

#include "command.hpp"
#include "run/experiment/preflight.hpp"

namespace keel {
namespace {

class Check : public ParallelCommand {
 public:
  std::vector<Argument> arguments() override {
    return spec_.with({{.name = "--steps",
                        .variable = &steps_,
                        .help = "How many steps to compare",
                        .value_name = "N"}});
  }

  int run(World const& world) override {
    if (steps_ < 1) throw InputError("--steps is " + std::to_string(steps_) + "; give 1 or more.");
    auto const print = [&](std::string const& line) {
      if (world.rank() == 0) std::cout << line << std::endl;
    };
    auto const experiment = open_experiment(spec_.file, spec_.overrides, world);
    open_data(*experiment, world);
    std::string fault;
    world.together([&] {
      if (world.rank() == 0) fault = check_plugin_ops(*experiment, print);
    });
    fault = world.broadcast(fault);
    if (fault.empty()) fault = check_against_plain_rank(*experiment, world, steps_, print);
    print(fault.empty() ? "passed: this spec trains as one plain rank does" : "failed: " + fault);
    // A launcher ends all ranks as soon as one fails, which could cut off the verdict.
    world.barrier();
    return fault.empty() ? 0 : 1;
  }

 private:
  SpecArguments spec_;
  std::int64_t steps_ = 3;
};

Registration<Check> const check_command{
    "check", "Compare a layout, strategy and plugins with one plain rank, tensor by tensor"};

}  // namespace
}  // namespace keel
