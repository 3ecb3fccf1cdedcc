#pragma once

#include <keel/rollouts.hpp>

#include "data/dataset.hpp"
#include "run/experiment/experiment.hpp"

// What an experiment adds to its data if its objective samples.
namespace keel {

inline bool samples_rollouts(Spec const& spec) {
  return spec.objective.def != nullptr && spec.objective.def->sample;
}

/// `options`, with the rewards' checks of each row.
DataOptions with_reward_checks(DataOptions options, Spec const& spec, Catalog const& catalog);

/// A line for `keel plan` on what it counts of sampling, or nothing.
std::string describe_rollouts(Spec const& spec);

/// An example for each group.
std::unique_ptr<Dataset> examples_of_groups(Experiment const& experiment,
                                            std::span<RolloutGroup const> groups);

/// Examples for some training prompts, with random completions of the greatest length and random
/// rewards. They serve to check and to time a plan, and no reward runs.
std::unique_ptr<Dataset> stand_in_examples(Experiment const& experiment, std::int64_t position,
                                           std::int64_t count);

}  // namespace keel
