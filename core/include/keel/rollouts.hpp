#pragma once

#include <keel/model_inputs.hpp>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace keel {

/// One completion that the model has written.
struct Rollout {
  Words ids;                                  // they end with what stopped it, if it is `finished`
  std::vector<float> log_probabilities = {};  // the sampler's, for each of `ids`
  bool finished = false;
  std::string text = {};              // valid UTF-8, without special tokens
  std::optional<double> reward = {};  // the weighted sum; unset if every reward abstained

  // The rest is for the objective to set.

  double advantage = 0;  // for the log
  bool counted = true;   // whether its tokens are to be predicted
  /// For each LossBuilder::token_input, a value for each of `ids`.
  std::map<std::string, std::vector<double>> inputs = {};
};

/// A row's prompt with its completions. They become one example, with a document for each, whose
/// number is its tokens' group.
struct RolloutGroup {
  Value prompt;  // a text, or a list of messages
  Value row;     // a map of all its columns
  Words prompt_ids;
  std::vector<Rollout> rollouts = {};
};

/// Of some rewards. Either is NaN if there are too few; the variance divides by one less than all.
struct RewardSpread {
  double mean = 0;
  double deviation = 0;
};
RewardSpread spread_of(std::span<double const> rewards);
RewardSpread spread_of_rewards(std::span<RolloutGroup const> groups);

}  // namespace keel
