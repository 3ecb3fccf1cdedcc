#pragma once

#include <keel/rollouts.hpp>

#include "comm/world.hpp"
#include "spec/spec.hpp"

namespace keel {

/// What one reward gave each rollout of some groups, before its weight; NaN where it abstained.
struct RewardScores {
  std::string name;  // unlike any other's
  std::vector<double> scores;
};

/// Collective. Sets each Rollout::reward, as the objective's rewards judge it on rank 0.
std::vector<RewardScores> score_rollouts(std::span<RolloutGroup> groups, Spec const& spec,
                                         Catalog const& catalog, World const& world);

}  // namespace keel
