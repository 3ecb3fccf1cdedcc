#pragma once

#include <vector>

#include "plan/rank/storage.hpp"

// A GPU spends longer launching a kernel on a bias than running it, so neighbours in a bucket go
// together there.
namespace keel {

/// A bucket's ranges. Neighbours that one call can update are joined, under the first one's name.
std::vector<ParameterRange> ranges_to_update(BucketMemory const& memory, ShardedJob const& sharded);

/// The gradients that this rank owns, with neighbours joined likewise.
std::vector<Shard> gradients_to_measure(Program const& program, Target const& target);

}  // namespace keel
