#pragma once

#include <functional>
#include <keel/options.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace keel {

struct Rollout;  // <keel/rollouts.hpp>, like the next
struct RolloutGroup;

/// Scores what the model writes. Only rank 0 calls `score`.
struct RewardDef {
  std::string name;
  std::string summary = {};
  Options options = {};
  /// A finite number, or nothing to abstain.
  std::function<std::optional<double>(RolloutGroup const&, Rollout const&, Value const& options)>
      score = {};

  // These two throw an InputError before training for what `score` could not work with.

  std::function<void(Value const& options)> check_options = {};
  /// Threads call it at once. Errors get the row's position.
  std::function<void(Value const& row, Value const& options)> check_row = {};

  std::string file = {};  // set by Keel, as an objective's is
};

/// The last match of a regular expression (PCRE2's) in valid UTF-8: its first group, if it has one.
std::optional<std::string> last_match(Value const& pattern, std::string_view text);

}  // namespace keel
