#pragma once

#include <keel/rollouts.hpp>

namespace keel {

/// Runs the command of a resolved item of an objective's rewards once, with no shell. Returns a
/// score for each rollout, NaN where it abstained, or throws what went wrong.
std::vector<double> scores_of_command(Value const& reward, std::span<RolloutGroup const> groups);

}  // namespace keel
