#pragma once

#include <cstdint>
#include <keel/format.hpp>
#include <keel/half.hpp>

// The blocks of <keel/format.hpp>. An element is its code's value times the block's scale. The
// values are those of bitsandbytes.
namespace keel {

/// Quantiles of a normal distribution, scaled to [-1, 1].
KEEL_INLINE float nf4_value(int code) {
  static constexpr float values[16] = {-1.0F,        -0.69619280F, -0.52507305F,  -0.39491749F,
                                       -0.28444138F, -0.18477343F, -0.091050036F, 0.0F,
                                       0.079580300F, 0.16093020F,  0.24611230F,   0.33791524F,
                                       0.44070983F,  0.56261700F,  0.72295684F,   1.0F};
  return values[code];
}

struct Nf4Block {
  static constexpr int size = 64;
  float scale;
  std::uint8_t codes[size / 2];  // the first of two in the high half

  KEEL_INLINE float operator[](int i) const {
    return nf4_value(codes[i / 2] >> (i % 2 == 0 ? 4 : 0) & 15) * scale;
  }
};

namespace detail {

/// Magnitudes up to 10^(Number - 6), at the middles of equal parts. The lowest decade has `Parts`
/// of them, and each other twice as many as the one below. Code 0 is zero.
template <int Parts, int Number>
struct Decade {
  static constexpr int count = Parts << Number;
  static constexpr int first = count - Parts + 1;
  static constexpr double top = Decade<Parts, Number - 1>::top * 10;
  static constexpr double width = 0.9 * top / count;
  static constexpr double lowest = (top / 10) + (width / 2);
  static constexpr double highest = top - (width / 2);
  /// From here on, its lowest value is nearer than any below.
  static constexpr double start = (Decade<Parts, Number - 1>::highest + lowest) / 2;
};

template <int Parts>
struct Decade<Parts, -1> {
  static constexpr double top = 1e-7;
  static constexpr double highest = 0;
};

// These two choose among constants, so that loops over them vectorise as a table's would not.

template <int Parts, int Number = 0>
KEEL_INLINE float magnitude_of(int code, float offset = 0, float width = 0) {
  if constexpr (Number == 7) {
    // In this order, no compiler can fuse the two roundings.
    return code >= Decade<Parts, 7>::first ? 1.0F : width * (static_cast<float>(code) + offset);
  } else {
    using Own = Decade<Parts, Number>;
    constexpr auto own_offset = static_cast<float>(Own::lowest / Own::width - Own::first);
    constexpr auto own_width = static_cast<float>(Own::width);
    bool const reaches = code >= Own::first;
    return magnitude_of<Parts, Number + 1>(code, reaches ? own_offset : offset,
                                           reaches ? own_width : width);
  }
}

template <int Parts, int Number = 0>
KEEL_INLINE int nearest_code(float magnitude, float offset = 0, float slope = 0, float last = 0) {
  using Own = Decade<Parts, Number>;
  if constexpr (Number == 7) {
    constexpr auto start = static_cast<float>((Decade<Parts, 6>::highest + 1) / 2);
    constexpr auto one = static_cast<float>(Own::first);
    float const code = offset + slope * magnitude;
    return static_cast<int>(magnitude > start ? one : code < last ? code : last);
  } else {
    constexpr auto start = static_cast<float>(Own::start);
    constexpr auto own_offset = static_cast<float>(Own::first + 0.5 - Own::lowest / Own::width);
    constexpr auto own_slope = static_cast<float>(1 / Own::width);
    constexpr auto own_last = static_cast<float>(Own::first + Own::count - 1);
    bool const reaches = magnitude > start;
    return nearest_code<Parts, Number + 1>(magnitude, reaches ? own_offset : offset,
                                           reaches ? own_slope : slope, reaches ? own_last : last);
  }
}

}  // namespace detail

/// Seven decades below the scale, the larger ones finer. With a sign, codes above 128 are negative,
/// and none is -1.
template <Encoding Kind>
struct ByteBlock {
  static constexpr int size = 256;
  static constexpr bool is_signed = Kind == Encoding::int8;
  static constexpr int parts = is_signed ? 1 : 2;
  float scale;
  std::uint8_t codes[size];

  KEEL_INLINE static float value_of(int code) {
    bool const is_negative = is_signed && code > 128;
    float const magnitude = detail::magnitude_of<parts>(is_negative ? 256 - code : code);
    return is_negative ? -magnitude : magnitude;
  }

  /// The nearest to `share`, an element over the scale. But without a sign only zero becomes zero:
  /// Adam would divide by it, and throw far off a weight that then gets no gradient.
  KEEL_INLINE static std::uint8_t code_for(float share) {
    bool const is_negative = is_signed && share < 0;
    int const code = detail::nearest_code<parts>(is_negative ? -share : share);
    if constexpr (!is_signed) return static_cast<std::uint8_t>(code == 0 && share > 0 ? 1 : code);
    return static_cast<std::uint8_t>(is_negative ? -(code < 127 ? code : 127) : code);
  }

  KEEL_INLINE float operator[](int i) const { return value_of(codes[i]) * scale; }
};

static_assert(sizeof(Nf4Block) == Format(DType::f32, Encoding::nf4).bytes(Nf4Block::size));
static_assert(sizeof(ByteBlock<Encoding::int8>) == Format(DType::f32, Encoding::int8).bytes(256));

/// What turns a block's elements into shares of its scale.
KEEL_INLINE float reciprocal_of(float scale) { return 1 / (scale > 1e-38F ? scale : 1e-38F); }

/// Its order as an integer is that of magnitudes, with NaN above all.
KEEL_INLINE std::int32_t magnitude_bits(float value) {
  return static_cast<std::int32_t>(bits_of(value) & 0x7fffffffU);
}

template <class Block>
KEEL_INLINE float element_of(void const* blocks, std::uint64_t index) {
  return static_cast<Block const*>(blocks)[index / Block::size][index % Block::size];
}

/// One element of an encoded tensor.
KEEL_INLINE float decoded(Encoding encoding, void const* blocks, std::int64_t index) {
  if (encoding == Encoding::nf4) return element_of<Nf4Block>(blocks, index);
  if (encoding == Encoding::int8) return element_of<ByteBlock<Encoding::int8>>(blocks, index);
  return element_of<ByteBlock<Encoding::uint8>>(blocks, index);
}

}  // namespace keel
