#pragma once

#include <vector>

#include "plan/design/buckets.hpp"
#include "plan/packing/packing.hpp"

namespace keel {

/// The decisions that all ranks and all plans of a job share.
struct Design {
  Job job;
  std::vector<ParameterPolicy> policies;
  Arrangement arrangement;
  Sharding sharding;
  Buckets buckets;
  std::optional<Packing> packing = {};  // if set, `job` has the packed graph
};

}  // namespace keel
