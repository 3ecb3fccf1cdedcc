#pragma once

#include <vector>

#include "plan/sharding/policy.hpp"
#include "plan/sharding/propagate.hpp"

namespace keel {

/// Parameters that lie end to end in flat buffers, and are communicated together.
struct Bucket {
  std::vector<int> parameters;
  std::vector<int> stages;       // that hold it; more than one for tied weights
  std::vector<bool> replicated;  // for each mesh axis: whether its ranks hold the same elements
  std::vector<bool> partial;     // for each mesh axis: whether their gradients have to be added
  bool frozen = false;
  /// The axes that cut it into ranges, of which each rank updates one. The innermost cuts first,
  /// so that the slower links of the others carry less.
  std::vector<int> shard_axes;
  /// The other axes that share out the examples or tokens. Their sums overlap with backward.
  std::vector<int> replica_axes;
  /// A whole matrix is not cut. For each mesh axis: the coordinate that updates it, or -1 for all.
  std::vector<int> updater;
  Space state_space = Space::device;
  std::int64_t alignment = 1;  // of its parameters and its cuts, in elements
  /// Under train.same_bits: the axes over which its leaves' gradients are added, the outermost
  /// first.
  std::vector<int> leaf_axes = {};
  /// Likewise: how many terms a leaf gives its gradient. A parameter with several, such as a tied
  /// one, has a bucket to itself, and a sum for each, since stages may make them.
  int uses = 1;

  bool is_updated_at(MeshCoord const& coord) const;
  /// Whether each rank's range is the even share of the leaves' gradients that it adds up.
  bool ranges_are_shares() const {
    return leaf_axes.empty() || (leaf_axes == shard_axes && updater.empty());
  }
};

struct Buckets {
  std::vector<Bucket> list;                     // in the order that forward first needs them
  std::vector<int> bucket_of;                   // for each parameter
  std::vector<Placements> gradient_placements;  // likewise
};

Buckets make_buckets(Job const& job, std::vector<ParameterPolicy> const& policies,
                     MeshLayout const& mesh_layout, Sharding const& sharding);

/// How one axis shares out what the cuts before it left of a bucket, in elements.
struct BucketCut {
  int axis = 0;
  std::vector<std::int64_t> counts;  // for each coordinate
  std::int64_t begin = 0;            // this rank's share, within the whole bucket
  std::int64_t count = 0;
};

/// Where a bucket's parameters lie on one rank, in elements.
struct BucketLayout {
  std::vector<Box> boxes;  // for each of its parameters
  std::vector<std::int64_t> offsets;
  std::int64_t size = 0;
  std::vector<BucketCut> cuts;  // one for each of Bucket::shard_axes
  std::int64_t begin = 0;       // this rank's range: what the last cut leaves
  std::int64_t count = 0;
};

BucketLayout lay_out(Bucket const& bucket, Graph const& graph, Sharding const& sharding,
                     MeshCoord const& coord);

}  // namespace keel
