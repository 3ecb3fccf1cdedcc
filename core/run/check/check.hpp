#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "comm/world.hpp"
#include "run/experiment/experiment.hpp"

namespace keel {

/// Takes one line for each thing that was found to hold.
using CheckLog = std::function<void(std::string const& line)>;

/// Tests the gradients of the model's plugin ops against finite differences, on this rank alone.
/// Returns the first fault, or nothing if there is none.
std::string check_plugin_ops(Experiment const& experiment, CheckLog const& log);

/// Collective. Runs that many steps both as the spec says and on one plain rank, each from equal
/// weights and state. Returns the first difference, or nothing if there is none. Only rank 0 logs.
std::string check_against_plain_rank(Experiment const& experiment, World const& world,
                                     std::int64_t steps, CheckLog const& log);

/// The spec with no parallelism, sharding, recompute or offload.
Spec plain_spec(Experiment const& experiment);

}  // namespace keel
