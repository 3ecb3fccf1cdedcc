#pragma once

#include <vector>

#include "kernels/attention.hpp"

/// How the host's threads share attention. No division changes a bit of the result.
namespace keel::cpu {

/// A rank's queries of one document, or a run of filler.
struct Passage {
  std::int64_t row = 0;
  TokenRange queries;
  TokenRange document;  // in reading order; empty for filler

  /// How many queries a tile has. Strips of that many are counted from the first query.
  std::int64_t strip = 0;
};

std::vector<Passage> passages_of(Attention const& problem);

/// Part of a passage, to be done once for each head.
struct AttentionTask {
  Passage passage;
  TokenRange queries;       // whole strips
  TokenRange tokens;        // the keys, in reading order
  bool for_queries = true;  // it writes the queries' results
  bool for_keys = true;     // it writes the keys' gradients
  std::int64_t cost = 0;
};

/// The costliest come first, and filler has none.
std::vector<AttentionTask> attention_tasks(Attention const& problem,
                                           std::vector<Passage> const& passages, bool backward,
                                           std::int64_t threads);

}  // namespace keel::cpu
