#pragma once

#include <keel/tensor.hpp>
#include <keel/value.hpp>
#include <map>
#include <string>

namespace keel {

/// A rate that depends on a size. It is linear in the size's logarithm between its points, and
/// level beyond them.
struct Curve {
  std::map<double, double> points;

  double at(double size) const;
};

/// How fast one rank computes in one precision.
struct Rates {
  double peak = 0;  // FLOP/s, as shares of the peak are quoted
  Curve products;   // FLOP/s by the side of a square product
  /// By a kernel's name, or its op's: its speed over what the curves give. `slow` is that of
  /// any which the plan warns of.
  std::map<std::string, double> kernels = {};
};

struct Link {
  double latency = 0;    // seconds
  double bandwidth = 0;  // bytes a second that one rank sends
};

/// What one rank has, and how ranks are joined.
struct MachineProfile {
  std::string name;
  Target target;
  bool measured = false;
  std::int64_t memory = 0;
  std::int64_t host_memory = 0;  // a rank's share
  int ranks_per_node = 1;
  double launch = 0;                   // seconds that a kernel takes besides its work
  Curve memory_bandwidth;              // bytes a second by the bytes that a kernel reads and writes
  std::map<std::string, Rates> rates;  // by precision, or "tf32"
  Link node;
  Link network;
  Link host;
  Link disk;
};

/// A file, or the name of one that Keel ships.
MachineProfile load_machine_profile(std::string const& file_or_name,
                                    Position const& named_at = {"--machine"});
MachineProfile read_machine_profile(Value const& settings, std::string name);
std::string to_yaml(MachineProfile const& machine);

}  // namespace keel
