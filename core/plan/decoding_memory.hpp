#pragma once

#include <vector>

#include "plan/plan.hpp"

namespace keel {

/// The device memory that the plan to decode keeps from one pass to the next, and through which it
/// is fed. Other plans overwrite it. A span that the model has no use for is empty.
struct DecodingMemory {
  bool caches = true;       // if not, a pass takes one whole text, padded
  bool can_go_back = true;  // its states serve a text that goes back to an earlier token
  /// The instructions before this one ready the weights, and need to run only once.
  int pass_begins = 0;

  std::vector<Span> inputs;  // one for each of the job's Graph::inputs
  Span places;
  Span lengths;  // of each token's text
  Span asking;   // the tokens after which one is drawn
  Span draws;
  Span drawn;
  Span cache_rows;
  std::vector<Span> slot_states;  // each has an equal part for each slot
};

}  // namespace keel
