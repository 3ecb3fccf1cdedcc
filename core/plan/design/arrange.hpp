#pragma once

#include <vector>

#include "plan/compile.hpp"

namespace keel {

/// What the layouts decided, checked and put together.
struct Arrangement {
  std::vector<AxisLayout> axes;
  int storage_axis = -1;  // -1 unless several ranks share buckets as `storage` says
  BucketStorage storage;
  int stage_axis = -1;
  int stages = 1;
  int chunks = 1;
  std::vector<int> chunk_of_node;
  std::vector<std::vector<Segment>> order;  // for each stage
  /// Whether the order is just forward and backward, micro-batch by micro-batch.
  bool plain_order = true;

  int stage_of_chunk(int chunk) const { return chunk % stages; }
  int stage_at(std::vector<int> const& coordinates) const {
    return stage_axis < 0 ? 0 : coordinates[stage_axis];
  }
};

Arrangement arrange(Job const& job);

}  // namespace keel
