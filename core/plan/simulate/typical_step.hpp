#pragma once

#include <optional>
#include <vector>

#include "plan/packing/packing.hpp"

namespace keel {

/// The sizes of some steps' examples, in order.
using ExampleSizes = std::vector<Lengths>;

/// A packed step, on average.
struct TypicalStep {
  Lengths lengths = {};  // of each micro-batch that runs
  int skipped = 0;       // micro-batches
  double tokens = 0;
  std::int64_t document_length = 1;  // the mean over tokens, since attention's work is per token
};

/// Unset if the job is padded, or there are no sizes for a whole step.
std::optional<TypicalStep> typical_step(Compiler const& compiler, ExampleSizes const& sizes);
std::optional<TypicalStep> typical_step(Packing const& packing, Batching const& batching,
                                        ExampleSizes const& sizes);

/// As in a TypicalStep.
std::int64_t mean_document_length(ExampleSizes const& sizes);

/// A plan with the bytes and FLOPs of that step: to time, not to run.
Plan as_in(TypicalStep const& step, Plan plan);

}  // namespace keel
