#pragma once

#include <string>
#include <vector>

#include "comm/world.hpp"
#include "run/experiment/experiment.hpp"

// What makes two runs, or two ranks, the same experiment. Files count by their contents, so a
// project can be moved.
namespace keel {

/// Collective. All that a resume must leave unchanged, under the spec's keys: model, data, train
/// and optimizer.
Value experiment_identity(Experiment const& experiment, World const& world);

struct Difference {
  std::string key;  // a dotted path
  Value before;
  Value after;
};
std::vector<Difference> differences(Value const& before, Value const& after);

/// The first few, each on a new line, as in "train.seed: 0 in the checkpoint, 1 now".
std::string describe(std::vector<Difference> const& found, std::string const& before,
                     std::string const& after);

/// Collective, like the next. An InputError unless all ranks have the same spec, model and plugins.
void require_same_spec(Experiment const& experiment, World const& world);
void require_same(Value const& mine, World const& world);

}  // namespace keel
