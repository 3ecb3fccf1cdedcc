#pragma once

#include <keel/data_row.hpp>
#include <keel/rollouts.hpp>

#include "data/collator.hpp"

// The data of an objective that samples: prompts, and the examples that their completions make.
namespace keel {

/// As a map, with those that data.columns has renamed under both names. All count as used.
Value all_columns(DataRow const& row);

/// How a dataset holds a group before it has rollouts.
Example prompt_example(RolloutGroup const& group, ModelInputs const& inputs);
RolloutGroup group_in(Example const& example, ModelInputs const& inputs);

/// An example for each group.
std::unique_ptr<Dataset> rollout_examples(std::span<RolloutGroup const> groups,
                                          ModelInputs const& inputs, Collator collator);

}  // namespace keel
