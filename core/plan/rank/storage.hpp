#pragma once

#include <optional>
#include <vector>

#include "plan/sharding/sharded_job.hpp"

namespace keel {

/// Elements [first, first + count) of a span.
Span subspan(Span span, Format format, std::int64_t first, std::int64_t count);

/// The part of one parameter that falls into a rank's range of its bucket.
struct ParameterRange {
  int parameter = 0;
  Box box;
  std::int64_t begin = 0;  // in the box
  std::int64_t count = 0;
  Span gradient;
  Span weight;  // fp32, unless the parameter is frozen
  std::optional<Span> rounded;
  std::vector<Span> slots;
  Span scalars;  // the optimizer's, for the whole parameter
};

struct BucketMemory {
  int bucket = 0;
  BucketLayout layout;
  /// Empty where only a range is kept, and the whole is made when needed.
  std::optional<Span> weights;
  std::optional<Span> gradients;
  Span weight_range;  // in the parameters' format
  Span gradient_range;
  /// Under train.same_bits, for each of Bucket::uses: the share that this rank adds the leaves
  /// into.
  std::vector<Span> leaf_sums;
  std::vector<ParameterRange> parts;
  bool owner = false;  // of the ranks that hold this range
};

/// What one rank keeps from step to step: the table from global elements to buffers and offsets.
struct Storage {
  MeshCoord coord;
  int stage = 0;
  std::vector<Buffer> buffers;
  std::vector<BucketMemory> buckets;  // those of its stage
  std::vector<int> position_of;       // in `buckets`, for each bucket of the job; or -1
  Program program;                    // without plans
};

Storage make_storage(ShardedJob const& sharded, MeshCoord const& coord);

}  // namespace keel
