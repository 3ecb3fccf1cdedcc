#include "run/rollouts/rewards.hpp"

#include <fmt/core.h>

#include <cmath>
#include <cstring>
#include <map>

#include "base/values.hpp"
#include "run/rollouts/reward_command.hpp"

namespace keel {
namespace {

std::vector<double> scores_of_plugin(RewardDef const& def, Value const& options,
                                     std::span<RolloutGroup const> groups) {
  std::vector<double> scores;
  for (auto const& group : groups) {
    for (auto const& rollout : group.rollouts) {
      auto const score = def.score(group, rollout, options);
      if (score && !std::isfinite(*score)) {
        throw std::runtime_error(fmt::format("the reward {} gave {} to the completion {}.",
                                             def.name, *score, describe(rollout.text)));
      }
      scores.push_back(score.value_or(NAN));
    }
  }
  return scores;
}

/// The other ranks wait as long as a command may take.
std::vector<double> shared_scores(Value const& reward, std::span<RolloutGroup const> groups,
                                  Catalog const& catalog, World const& world) {
  bool const is_command = reward["name"].is_null();
  auto const watchdog = world.watchdog();
  if (is_command && watchdog > 0) world.set_watchdog(watchdog + reward["timeout"].number());
  std::vector<double> scores;
  try {
    world.together([&] {
      if (world.rank() != 0) return;
      scores = is_command
                   ? scores_of_command(reward, groups)
                   : scores_of_plugin(catalog.rewards.at(reward["name"].text()), reward, groups);
    });
  } catch (...) {
    world.set_watchdog(watchdog);
    throw;
  }
  world.set_watchdog(watchdog);
  auto const bytes = world.broadcast(
      {reinterpret_cast<char const*>(scores.data()), scores.size() * sizeof(double)});
  scores.resize(bytes.size() / sizeof(double));
  std::memcpy(scores.data(), bytes.data(), bytes.size());
  return scores;
}

}  // namespace

std::vector<RewardScores> score_rollouts(std::span<RolloutGroup> groups, Spec const& spec,
                                         Catalog const& catalog, World const& world) {
  std::vector<RewardScores> all;
  std::map<std::string, int> uses;
  for (auto const& reward : items_of(spec.objective.options[spec.objective.def->rewards])) {
    auto name = reward["name"].is_null() ? "command" : reward["name"].text();
    if (auto const number = ++uses[name]; number > 1) name += fmt::format("_{}", number);
    all.push_back({name, shared_scores(reward, groups, catalog, world)});
    auto score = all.back().scores.begin();
    for (auto& group : groups) {
      for (auto& rollout : group.rollouts) {
        if (auto const own = *score++; !std::isnan(own))
          rollout.reward = rollout.reward.value_or(0) + reward["weight"].number() * own;
      }
    }
  }
  return all;
}

}  // namespace keel
