#pragma once

#include <vector>

#include "plan/packing/packing.hpp"
#include "plan/sharding/buckets.hpp"

namespace keel {

/// The decisions that all ranks and all plans of a job share.
struct ShardedJob {
  Job job;
  std::vector<ParameterPolicy> policies;
  MeshLayout mesh_layout;
  Sharding sharding;
  Buckets buckets;
  std::optional<Packing> packing = {};  // if set, `job` has the packed graph
};

}  // namespace keel
