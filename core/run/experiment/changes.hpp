#pragma once

#include <vector>

#include "base/differences.hpp"
#include "comm/world.hpp"
#include "run/experiment/experiment.hpp"

namespace keel {

class Checkpoint;

/// The experiment_identity that a checkpoint was written with.
Value saved_identity(Checkpoint const& checkpoint);

/// Collective. Where an experiment is not the one that wrote a checkpoint. A key that the
/// checkpoint lacks, and that now has its default, is no change: it came with a later release.
std::vector<Difference> changes_since(Checkpoint const& checkpoint, Experiment const& experiment,
                                      World const& world);

}  // namespace keel
