#pragma once

#include <cmath>
#include <cstdint>
#include <keel/half.hpp>
#include <string_view>

namespace keel {

/// Stands for a name in a random stream. It is the same on every machine and in every release.
constexpr std::uint64_t name_key(std::string_view name) {
  std::uint64_t hash = 0xcbf29ce484222325U;  // FNV-1a
  for (char const letter : name)
    hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3U;
  return hash;
}

struct RandomWords {
  std::uint32_t a, b, c, d;
};

/// Philox4x32-10.
KEEL_INLINE RandomWords philox(RandomWords counter, std::uint64_t key) {
  auto low = static_cast<std::uint32_t>(key);
  auto high = static_cast<std::uint32_t>(key >> 32);
  auto [a, b, c, d] = counter;
#ifndef __CUDACC__
#pragma GCC unroll 10
#endif
  for (int round = 0; round < 10; ++round) {
    std::uint64_t const first = std::uint64_t{0xd2511f53U} * a;
    std::uint64_t const second = std::uint64_t{0xcd9e8d57U} * c;
    a = static_cast<std::uint32_t>(second >> 32) ^ b ^ low;
    b = static_cast<std::uint32_t>(second);
    c = static_cast<std::uint32_t>(first >> 32) ^ d ^ high;
    d = static_cast<std::uint32_t>(first);
    low += 0x9e3779b9U;
    high += 0xbb67ae85U;
  }
  return {a, b, c, d};
}

/// Random numbers as a pure function of an index. Give it global indices, and the numbers do not
/// depend on who draws them or in which order. `lane` is a second index, such as the example.
class RandomStream {
 public:
  /// `name` is a name_key, or Launch::node_key.
  KEEL_INLINE RandomStream(std::uint64_t seed, std::uint64_t step, std::uint64_t name)
      : key_(RandomStream(seed).bits(step, name)) {}

  KEEL_INLINE std::uint64_t bits(std::uint64_t index, std::uint64_t lane = 0) const {
    auto const drawn = words(index, lane);
    return drawn.a | (std::uint64_t{drawn.b} << 32);
  }

  /// In [0, 1).
  KEEL_INLINE float uniform(std::uint64_t index, std::uint64_t lane = 0) const {
    return fraction(words(index, lane).a);
  }

  /// With mean 0 and variance 1.
  KEEL_INLINE float normal(std::uint64_t index, std::uint64_t lane = 0) const {
    auto const drawn = words(index, lane);
    return sqrtf(-2 * logf(1 - fraction(drawn.a))) * cosf(6.2831853F * fraction(drawn.b));
  }

 private:
  KEEL_INLINE explicit RandomStream(std::uint64_t key) : key_(key) {}

  KEEL_INLINE RandomWords words(std::uint64_t index, std::uint64_t lane) const {
    return philox({static_cast<std::uint32_t>(index), static_cast<std::uint32_t>(index >> 32),
                   static_cast<std::uint32_t>(lane), static_cast<std::uint32_t>(lane >> 32)},
                  key_);
  }

  KEEL_INLINE static float fraction(std::uint32_t word) {
    return static_cast<float>(static_cast<std::int32_t>(word >> 8)) * 0x1p-24F;
  }

  std::uint64_t key_;
};

}  // namespace keel
