#pragma once

#include <algorithm>
#include <cstdint>
#include <keel/tensor.hpp>

#include "base/arithmetic.hpp"

/// How kernels lay out their scratch, which the planner has to know without them.
namespace keel::scratch {

/// Packed rows are padded to this many floats, which suits any vector width.
constexpr std::int64_t row_unit = 32;

/// What one host thread holds of a product, in fp32: a band of a's rows, some columns of b, and
/// their part of c where that is stored in 16 bits.
struct GemmBlocks {
  static constexpr std::int64_t band = 96;
  static constexpr std::int64_t most_depth = 256;
  static constexpr std::int64_t most_columns = 576;
  static constexpr std::int64_t most_kept = 1 << 19;  // of b

  GemmBlocks(std::int64_t m, std::int64_t n, std::int64_t k);
  std::int64_t floats() const { return a + b + c; }

  bool keeps_b;                // all of k fits; otherwise one slab of most_depth at a time
  std::int64_t rows, columns;  // of a block of c
  std::int64_t a, b, c;        // floats
  /// Of a block, if b's room can hold half of k beside a whole c; otherwise 0.
  std::int64_t halved_columns = 0;
};

/// A GPU decodes b, [k, n], so many of its columns at a time.
constexpr std::int64_t panel_columns(std::int64_t n, std::int64_t k) {
  constexpr std::int64_t most_elements = 1 << 24;
  constexpr std::int64_t unit = 256;
  return std::min(n, std::max(most_elements / std::max<std::int64_t>(k, 1) / unit * unit, unit));
}

constexpr std::int64_t panel_bytes(DType dtype, std::int64_t n, std::int64_t k) {
  return round_up(panel_columns(n, k) * k * size_of(dtype), 256);
}

/// Sums over rows are taken in this many groups of rows first, whatever the thread count.
constexpr std::int64_t row_groups(std::int64_t rows, std::int64_t width) {
  constexpr std::int64_t most_floats = 1 << 18;
  auto const fitting = std::max<std::int64_t>(most_floats / std::max<std::int64_t>(width, 1), 1);
  return std::clamp<std::int64_t>(rows / 64, 1, fitting);
}

constexpr std::int64_t row_sum_bytes(std::int64_t rows, std::int64_t width) {
  return row_groups(rows, width) * width * 4;
}

/// A GPU sorts an embedding's tokens by their rows, so many at a time, and sums them in stretches.
constexpr std::int64_t most_sorted_tokens = 32768;
constexpr std::int64_t sorted_stretch = 32;

/// Three numbers for each token, then a row of floats for each stretch.
constexpr std::int64_t sort_bytes(std::int64_t tokens, std::int64_t width) {
  return ceil_div(std::min(tokens, most_sorted_tokens), sorted_stretch) *
         (3 * sorted_stretch + width) * 4;
}

/// The frequencies as doubles, then a cosine and a sine for each position and frequency.
constexpr std::int64_t rope_bytes(std::int64_t positions, std::int64_t head_dim) {
  return round_up(head_dim * 4, 256) + positions * head_dim * 4;
}

struct AttentionSizes {
  std::int64_t batch, queries, keys, heads, kv_heads, head_dim;
  std::int64_t longest = 0;  // document, if places tell them apart
  bool cached = false;
};

/// Into how many parts a GPU splits the cached keys of each query and head, so that a few of them
/// still fill it. Each part keeps its sums and two more floats.
constexpr std::int64_t most_key_parts = 4096;
constexpr std::int64_t least_keys_in_a_part = 32;
constexpr std::int64_t key_parts(std::int64_t queries_and_heads, std::int64_t keys) {
  return std::clamp<std::int64_t>(most_key_parts / queries_and_heads, 1,
                                  ceil_div(keys, least_keys_in_a_part));
}

constexpr std::int64_t query_tile = 48;
/// It fills AMX's registers. Its scores fit the same room, since keys in bf16 take half of theirs.
constexpr std::int64_t amx_query_tile = 64;
constexpr std::int64_t key_tile = 192;

/// What one host thread holds of one head, in either direction.
std::int64_t attention_thread_floats(AttentionSizes const& sizes);

/// For Keel's own kernels. ops/fused_attention.hpp has cuDNN's.
std::int64_t attention_bytes(AttentionSizes const& sizes, bool backward, Target const& target);

}  // namespace keel::scratch
