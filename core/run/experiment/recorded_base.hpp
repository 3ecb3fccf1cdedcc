#pragma once

#include <optional>

#include "run/experiment/model_source.hpp"

namespace keel {

/// What a run's own checkpoint knows of the model that it started from.
struct RecordedBase {
  ModelSource model;
  Value weights;  // their fingerprint in experiment_identity; null for a model file
};

/// Set if output.dir has a checkpoint that started from the folder which model.from names, whatever
/// has become of that folder, or from a model file that has gone.
std::optional<RecordedBase> recorded_base(Spec const& spec);

}  // namespace keel
