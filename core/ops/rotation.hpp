#pragma once

#include <cstdint>
#include <keel/options.hpp>
#include <optional>
#include <vector>

namespace keel::ops {

/// How `rope` turns a head: one pair of features for each frequency, and the rest not at all.
struct Rotation {
  std::vector<double> frequencies;  // in turns for each position
  double magnitude = 1;             // of the features that turn
  std::int64_t skipped = 0;         // features before those
  bool interleaved = false;         // a pair is 2i and 2i + 1, and not i and i + frequencies.size()
};

/// How that changes for an example of more than `beyond` tokens.
struct LongRotation {
  std::int64_t beyond = 0;
  std::vector<double> frequencies;
  /// Pair i is slowed further, by (1 + growth × the tokens beyond) ^ (i / (pairs - 1)).
  double growth = 0;
};

Options rotation_options();

/// For an example of `length` tokens. Refuses options that do not fit.
Rotation rotation_of(Value const& attrs, std::int64_t head_dim, std::int64_t length);

/// Nothing if the length makes no difference.
std::optional<LongRotation> long_rotation_of(Value const& attrs, std::int64_t head_dim);

}  // namespace keel::ops
