#pragma once

#include <cstdint>

namespace keel {

/// The last index below `count` for which `holds`, which is true up to some index and false after.
template <class Holds>
std::int64_t last_index_where(std::int64_t count, Holds const& holds) {
  std::int64_t low = 0;
  while (count - low > 1) {
    auto const middle = low + (count - low) / 2;
    (holds(middle) ? low : count) = middle;
  }
  return low;
}

}  // namespace keel
