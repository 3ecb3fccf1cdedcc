#pragma once

#include <cstdint>
#include <keel/options.hpp>
#include <vector>

namespace keel::ops {

/// How `rope` turns a head: feature i with feature i + frequencies.size(), and the rest not at all.
struct Rotation {
  std::vector<double> frequencies;  // in turns for each position
  double magnitude = 1;             // of the features that turn
};

Options rotation_options();

/// `length` is that of the longest sequence that there may be. Refuses options that do not fit.
Rotation rotation_of(Value const& attrs, std::int64_t head_dim, std::int64_t length);

}  // namespace keel::ops
