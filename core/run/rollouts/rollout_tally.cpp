#include "run/rollouts/rollout_tally.hpp"

#include <algorithm>
#include <cmath>

namespace keel {

void RolloutTally::add(Rollouts const& rollouts) {
  for (auto const& group : rollouts.groups) {
    constexpr double no_spread = 1e-8;
    bool const is_even = spread_of_rewards({&group, 1}).deviation <= no_spread;
    for (auto const& rollout : group.rollouts) {
      if (rollout.reward) rewards_.push_back(*rollout.reward);
      lengths_.push_back(static_cast<double>(rollout.ids.size()));
      truncated_ += rollout.finished ? 0 : 1;
      in_even_groups_ += is_even ? 1 : 0;
    }
  }
  each_.resize(rollouts.rewards.size());
  for (std::size_t i = 0; i < each_.size(); ++i) {
    each_[i].name = rollouts.rewards[i].name;
    std::ranges::copy_if(rollouts.rewards[i].scores, std::back_inserter(each_[i].scores),
                         [](double score) { return !std::isnan(score); });
  }
}

Figures RolloutTally::means() const {
  if (lengths_.empty()) return {};
  Figures figures;
  if (!each_.empty()) figures.emplace_back("reward", spread_of(rewards_).mean);
  figures.emplace_back("completions/mean_length", spread_of(lengths_).mean);
  figures.emplace_back("completions/clipped_ratio",
                       truncated_ / static_cast<double>(lengths_.size()));
  return figures;
}

Figures RolloutTally::all_figures() const {
  auto figures = means();
  if (figures.empty()) return figures;
  figures.emplace_back("completions/min_length", std::ranges::min(lengths_));
  figures.emplace_back("completions/max_length", std::ranges::max(lengths_));
  if (each_.empty()) return figures;
  figures.emplace_back("reward_std", spread_of(rewards_).deviation);
  for (auto const& [name, scores] : each_) {
    auto const spread = spread_of(scores);
    figures.emplace_back("rewards/" + name + "/mean", spread.mean);
    figures.emplace_back("rewards/" + name + "/std", spread.deviation);
  }
  figures.emplace_back("frac_reward_zero_std",
                       in_even_groups_ / static_cast<double>(lengths_.size()));
  return figures;
}

}  // namespace keel
