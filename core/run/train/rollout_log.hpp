#pragma once

#include <cstdint>
#include <filesystem>

namespace keel {

/// Drops the lines of rollouts.jsonl that are torn, or after `last_step`, and returns its path. A
/// log that would lose them all is kept as rollouts.N.jsonl instead.
std::filesystem::path cut_rollout_log(std::filesystem::path const& run_dir, std::int64_t last_step);

}  // namespace keel
