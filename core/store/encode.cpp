#include "store/encode.hpp"

#include <algorithm>
#include <array>
#include <keel/codes.hpp>

namespace keel {
namespace {

void encode_block(float const* values, int count, Nf4Block& block) {
  static auto const middles = [] {
    std::array<float, 15> found{};
    for (int code = 0; code < 15; ++code) found[code] = (nf4_value(code) + nf4_value(code + 1)) / 2;
    return found;
  }();
  std::int32_t largest = 0;
  for (int i = 0; i < count; ++i) largest = std::max(largest, magnitude_bits(values[i]));
  block.scale = float_from_bits(largest);
  float const reciprocal = reciprocal_of(block.scale);
  float const* const bounds = middles.data();
  for (int i = 0; i < count; ++i) {
    float const share = values[i] * reciprocal;
    int code = share > bounds[7] ? 8 : 0;
    code += share > bounds[code + 3] ? 4 : 0;
    code += share > bounds[code + 1] ? 2 : 0;
    code += share > bounds[code] ? 1 : 0;
    block.codes[i / 2] |= code << (i % 2 == 0 ? 4 : 0);
  }
}

/// No code is -1, so the scale is the least at which the codes span the values.
template <Encoding Kind>
void encode_block(float const* values, int count, ByteBlock<Kind>& block) {
  float const lowest = ByteBlock<Encoding::int8>::value_of(129);
  std::int32_t largest = 0;
  for (int i = 0; i < count; ++i)
    largest = std::max(largest, magnitude_bits(values[i] < 0 ? values[i] / lowest : values[i]));
  block.scale = float_from_bits(largest);
  for (int i = 0; i < count; ++i)
    block.codes[i] = ByteBlock<Kind>::code_for(values[i] * reciprocal_of(block.scale));
}

template <class Block>
void encode_blocks(std::span<float const> values, void* blocks) {
  auto* block = static_cast<Block*>(blocks);
  for (std::size_t first = 0; first < values.size(); first += Block::size, ++block) {
    *block = {};
    auto const count = std::min<std::size_t>(Block::size, values.size() - first);
    encode_block(&values[first], static_cast<int>(count), *block);
  }
}

}  // namespace

void encode(Encoding encoding, std::span<float const> values, void* blocks) {
  if (encoding == Encoding::nf4) return encode_blocks<Nf4Block>(values, blocks);
  if (encoding == Encoding::int8) return encode_blocks<ByteBlock<Encoding::int8>>(values, blocks);
  encode_blocks<ByteBlock<Encoding::uint8>>(values, blocks);
}

}  // namespace keel
