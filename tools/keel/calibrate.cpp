#include "run/tune/calibrate.hpp"

#include <fmt/core.h>

#include "base/text_file.hpp"
#include "base/units.hpp"
#include "command.hpp"
#include "run/messages.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

std::string heading(MachineProfile const& machine, int ranks) {
  auto text = fmt::format("# Measured by `keel calibrate` on {}.\n", counted(ranks, "rank"));
  if (machine.ranks_per_node == 1) text += "# links.node is not measured: it repeats links.host.\n";
  if (machine.ranks_per_node == ranks)
    text += "# links.network is not measured: it repeats links.node.\n";
  return text;
}

class CalibrateCommand : public ParallelCommand {
 public:
  std::vector<Argument> arguments() override {
    return {{.name = "-o,--output",
             .variable = &output_,
             .help = "The profile to write. The disk is timed in its folder",
             .required = true,
             .value_name = "FILE"},
            {"--seconds", &seconds_, "About how long to time kernels for; default: 50"}};
  }

  int run(World const& world) override {
    if (!(seconds_ > 0 && seconds_ <= 3600))
      throw InputError(
          fmt::format("--seconds must be above 0 and at most 3600, not {}.", seconds_));
    auto const folder = fs::absolute(output_).parent_path();
    world.together([&] {
      std::error_code error;
      if (!fs::is_directory(folder, error) || fs::is_directory(output_, error))
        throw InputError({output_}, "-o needs the name of a file in a folder that exists.");
    });
    auto const machine =
        calibrate(world, seconds_, folder, [&](std::string const& doing) { inform(world, doing); });
    world.together([&] {
      if (world.rank() == 0)
        write_text_file(output_, heading(machine, world.size()) + to_yaml(machine));
    });
    inform(world, "wrote " + output_);
    return 0;
  }

 private:
  std::string output_;
  double seconds_ = 50;
};

Registration<CalibrateCommand> const calibrate_command{
    "calibrate", "Measure this machine, for `keel plan --machine` and `keel tune`"};

}  // namespace
}  // namespace keel
