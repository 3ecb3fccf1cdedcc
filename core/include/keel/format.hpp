#pragma once

#include <cstdint>
#include <keel/tensor.hpp>

namespace keel {

/// How a run of a tensor's elements lies in memory and in files. An encoded tensor is cut, in
/// row-major order from its first element, into blocks: each an fp32 scale, then a code for each
/// element (<keel/codes.hpp>). A run begins on a block, and the tensor's last block is stored
/// whole.
struct Format {
  DType word;  // what is moved and filed: the elements, or the blocks as int32
  Encoding encoding;

  constexpr Format(DType dtype = DType::f32, Encoding codes = Encoding::plain)
      : word(codes == Encoding::plain ? dtype : DType::i32), encoding(codes) {}

  constexpr bool is_encoded() const { return encoding != Encoding::plain; }
  constexpr std::int64_t block() const {
    return !is_encoded() ? 1 : encoding == Encoding::nf4 ? 64 : 256;
  }
  constexpr std::int64_t words(std::int64_t count) const {
    if (!is_encoded()) return count;
    return (count + block() - 1) / block() * (1 + block() / (encoding == Encoding::nf4 ? 8 : 4));
  }
  constexpr std::int64_t bytes(std::int64_t count) const { return words(count) * size_of(word); }
  bool operator==(Format const&) const = default;
};

inline Format format_of(TensorType const& type) { return {type.dtype, type.encoding}; }

/// As for a dtype, or "nf4", "int8" or "uint8".
std::string to_string(Format format);

}  // namespace keel
