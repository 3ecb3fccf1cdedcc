#include "kernels/cpu/pack_encoded.hpp"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include <algorithm>
#include <cstring>
#include <keel/codes.hpp>

#include "kernels/cpu/pairs.hpp"
#include "ops/scratch.hpp"

namespace keel::cpu {
namespace {

constexpr Index most_words = scratch::GemmBlocks::most_depth;

/// Elements [begin, end) of one block.
void decode_part(Nf4Block const& block, int begin, int end, float* to) {
#ifdef __AVX2__
  auto const scaled_from = [&](int code) __attribute__((always_inline)) {
    return _mm256_setr_ps(nf4_value(code), nf4_value(code + 1), nf4_value(code + 2),
                          nf4_value(code + 3), nf4_value(code + 4), nf4_value(code + 5),
                          nf4_value(code + 6), nf4_value(code + 7)) *
           block.scale;
  };
  auto const low = scaled_from(0);
  auto const high = scaled_from(8);
  auto const shifts = _mm256_setr_epi32(4, 0, 12, 8, 20, 16, 28, 24);
  for (; begin % 2 == 0 && begin + 8 <= end; begin += 8, to += 8) {
    int eight = 0;
    std::memcpy(&eight, block.codes + begin / 2, sizeof eight);
    // A permutation reads a code's three low bits, and a blend the sign.
    auto const codes = _mm256_srlv_epi32(_mm256_set1_epi32(eight), shifts);
    _mm256_storeu_ps(to, _mm256_blendv_ps(_mm256_permutevar8x32_ps(low, codes),
                                          _mm256_permutevar8x32_ps(high, codes),
                                          _mm256_castsi256_ps(_mm256_slli_epi32(codes, 28))));
  }
#endif
  for (; begin < end; ++begin) *to++ = block[begin];
}

/// `next` is where a later run begins, which lies too far off for the processor to see it coming.
void decode_run(Matrix const& matrix, Index first, Index count, Index next, float* to) {
  if (matrix.encoding != Encoding::nf4) {
    for (Index i = 0; i < count; ++i) to[i] = decoded(matrix.encoding, matrix.data, first + i);
    return;
  }
  auto const* block = static_cast<Nf4Block const*>(matrix.data) + first / Nf4Block::size;
  Index const ahead = next / Nf4Block::size - first / Nf4Block::size;
  for (Index begin = first % Nf4Block::size; count > 0; begin = 0, ++block) {
    __builtin_prefetch(block + ahead + 1, 0, 2);
    Index const length = std::min(count, Nf4Block::size - begin);
    decode_part(*block, static_cast<int>(begin), static_cast<int>(begin + length), to);
    to += length;
    count -= length;
  }
}

}  // namespace

// A strip of tiles at a time is decoded into the cache, in b's dtype, and packed from there.
void pack_encoded(Matrix const& b, Index row, Index column, Index k, Index n, bool paired,
                  float* packed) {
  constexpr Index widest = 64;
  alignas(64) float strip[widest * most_words];
  alignas(64) float line[2 * most_words];
  Index const step = b.transposed ? tile_columns : widest;
  for (Index j = 0; j < n; j += step) {
    Index const width = std::min(step, n - j);
    Index const lines = b.transposed ? width : k;
    Stored const values{strip, b.dtype, b.transposed ? k : width};
    Index first =
        b.first + (b.transposed ? (column + j) * b.stride + row : row * b.stride + column + j);
    for (Index i = 0; i < lines; ++i, first += b.stride) {
      bool const rounds = b.dtype != DType::f32;
      decode_run(b, first, values.stride, first + 16 * b.stride,
                 rounds ? line : strip + i * values.stride);
      if (rounds) store(line, 0, 1, values.stride, values.at(i, 0));
    }
    (paired ? pack_right_pairs : pack_right)(values, b.transposed, k, width,
                                             packed + j * (paired ? words_for(k) : k));
  }
}

}  // namespace keel::cpu
