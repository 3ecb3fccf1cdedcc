#pragma once

#include <vector>

#include "plan/design/policy.hpp"
#include "plan/design/propagate.hpp"

namespace keel {

/// Parameters that lie end to end in flat buffers, and are communicated together.
struct Bucket {
  std::vector<int> parameters;
  std::vector<int> stages;       // that hold it; more than one for tied weights
  std::vector<bool> replicated;  // for each mesh axis: whether its ranks hold the same elements
  std::vector<bool> partial;     // for each mesh axis: whether their gradients have to be added
  bool frozen = false;
  /// Whether the storage axis cuts it into ranges, of which each rank updates one.
  bool sharded = false;
  int whole_owner = -1;  // a whole matrix is not cut: this coordinate's range is all of it
  Space state_space = Space::device;
};

struct Buckets {
  std::vector<Bucket> list;                     // in the order that forward first needs them
  std::vector<int> bucket_of;                   // for each parameter
  std::vector<Placements> gradient_placements;  // likewise
};

Buckets make_buckets(Job const& job, std::vector<ParameterPolicy> const& policies,
                     Arrangement const& arrangement, Sharding const& sharding);

/// Where a bucket's parameters lie on one rank, in elements.
struct BucketLayout {
  std::vector<Window> windows;  // for each of its parameters
  std::vector<std::int64_t> offsets;
  std::int64_t size = 0;
  std::vector<std::int64_t> ranges;  // the length of each coordinate's range, if sharded
  std::int64_t begin = 0;            // this rank's range; everything if not sharded
  std::int64_t count = 0;
};

BucketLayout lay_out(Bucket const& bucket, Graph const& graph, Sharding const& sharding,
                     int storage_axis, Seat const& seat);

/// The elements of a slot on a rank that updates `count` elements of the bucket.
std::int64_t slot_elements(ParameterPolicy const& policy, Slot const& slot, std::int64_t count);

}  // namespace keel
