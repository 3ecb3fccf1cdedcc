#pragma once

#include <filesystem>
#include <keel/graph.hpp>
#include <string>
#include <vector>

#include "spec/spec.hpp"

// Which checkpoint output.keep_best means.
namespace keel {

/// A checkpoint's record of the job that wrote it: {ranks, validation, best}.
constexpr char const* job_file = "job.json";

/// Whether the figure of output.keep_best is best when it is highest. Throws an InputError unless
/// the run has that figure, and its direction is known.
bool is_best_when_highest(Spec const& spec, Graph const& graph);

/// What evaluations are compared by.
struct Ranking {
  std::string figure;  // empty if they are not
  bool highest_wins = false;
  std::string validation;  // equal where figures are of the same examples
  Value valid;             // data.valid, which is all that older checkpoints say of that
};

/// Whether a checkpoint's figures are of the ranking's examples.
bool is_comparable(std::filesystem::path const& checkpoint, Ranking const& ranking);

struct Ranked {
  std::int64_t step = 0;
  double value = 0;
};

/// A run's comparable checkpoints up to `last_step` that have the figure, the best first.
std::vector<Ranked> ranked_checkpoints(
    std::filesystem::path const& run_dir, Ranking const& ranking,
    std::int64_t last_step = std::numeric_limits<std::int64_t>::max());

/// That of the job which wrote a run's newest checkpoint.
Ranking stored_ranking(std::filesystem::path const& run_dir);

}  // namespace keel
