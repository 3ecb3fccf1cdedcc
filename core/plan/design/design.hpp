#pragma once

#include <vector>

#include "plan/design/buckets.hpp"

namespace keel {

/// The decisions that all ranks and all plans of a job share.
struct Design {
  Job job;
  std::vector<ParameterPolicy> policies;
  Arrangement arrangement;
  Sharding sharding;
  Buckets buckets;
};

}  // namespace keel
