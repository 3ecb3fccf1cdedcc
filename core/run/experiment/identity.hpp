#pragma once

#include "comm/world.hpp"
#include "run/experiment/experiment.hpp"

// What makes two runs the same experiment. Files count by their contents, so a
// project can be moved.
namespace keel {

/// Collective. All that a resume must leave unchanged: the keys of KeyScope::run.
Value experiment_identity(Experiment const& experiment, World const& world);

/// Stands for the contents that have this checksum.
Value fingerprint(std::uint64_t sum);

}  // namespace keel
