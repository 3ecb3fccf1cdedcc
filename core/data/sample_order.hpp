#pragma once

#include <bit>
#include <cstdint>
#include <keel/random.hpp>

namespace keel {

/// Which of `size` samples comes at a position. Each epoch is another permutation, computed and not
/// stored: a Feistel network permutes the next power of four, and is applied again until the result
/// is in range.
inline std::int64_t shuffled_sample(std::uint64_t seed, std::int64_t size, std::int64_t position) {
  RandomStream const random(seed, position / size, name_key("data.order"));
  auto const half = (std::bit_width(static_cast<std::uint64_t>(size)) + 1) / 2;
  auto const mask = (std::uint64_t{1} << half) - 1;
  auto index = static_cast<std::uint64_t>(position % size);
  do {
    for (int round = 0; round < 8; ++round) {
      auto const right = index & mask;
      index = right << half | (((index >> half) + random.bits(right, round)) & mask);
    }
  } while (index >= static_cast<std::uint64_t>(size));
  return static_cast<std::int64_t>(index);
}

}  // namespace keel
