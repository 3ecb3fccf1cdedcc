#pragma once

#include "run/experiment/experiment.hpp"
#include "run/rollouts/rewards.hpp"

// The first half of a step whose objective learns from the model's own completions.
namespace keel {

/// The same on all ranks.
struct Rollouts {
  std::vector<RolloutGroup> groups;
  std::vector<RewardScores> rewards;
};

/// Some of a dataset's prompts.
struct PromptRange {
  Dataset const& data;
  std::int64_t position = 0;
  std::int64_t count = 0;
};

/// Collective. The ranks share the prompts out and complete them; the rewards score the result, and
/// the objective learns from it. Draws are keyed by `step` and each prompt's position.
Rollouts roll_out(Experiment const& experiment, Engine& engine, PromptRange const& prompts,
                  std::int64_t step);

/// Its lines of rollouts.jsonl.
std::string rollout_lines(Rollouts const& rollouts, std::int64_t step);

}  // namespace keel
