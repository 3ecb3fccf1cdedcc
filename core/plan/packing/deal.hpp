#pragma once

#include <vector>

#include "plan/packing/packing.hpp"

namespace keel {

/// Which examples of a step go where.
struct Deal {
  /// For each micro-batch and row, its examples in rising order.
  std::vector<std::vector<std::vector<std::int64_t>>> examples;
  /// For each micro-batch, what its fullest row needs, and at least one grain.
  std::vector<Lengths> lengths;
  std::vector<bool> needed;  // whether it has to run
};

/// Shares out examples of these sizes, evenly and over as few micro-batches as the plan allows.
Deal deal(std::vector<Lengths> const& sizes, Packing const& packing, Batching const& batching);

}  // namespace keel
