#include "ops/scratch.hpp"

#include <keel/gemm.hpp>

namespace keel {
namespace scratch {

GemmBlocks::GemmBlocks(std::int64_t m, std::int64_t n, std::int64_t k)
    : keeps_b(k * most_depth <= most_kept), rows(keeps_b ? band : 6 * band) {
  auto const depth = std::min(k, most_depth);
  auto const fitting =
      keeps_b ? most_kept / std::max<std::int64_t>(k, 1) / row_unit * row_unit : most_depth;
  auto const widest = std::min(round_up(n, row_unit), most_columns);
  columns = std::min(widest, fitting);
  // These never shrink as a size grows, so that room for one product is room for any smaller.
  a = round_up(round_up(std::min(m, band), 6) * (depth + 1), 64);
  auto const half_wide = std::min(widest, most_depth);
  auto const halved = k < 2 * most_depth ? 0
                                         : ceil_div(k, 2) * half_wide +
                                               std::min(m, most_kept) * std::min(n, most_kept);
  b = round_up(std::min(std::max(k * widest, halved), most_kept), 64);
  if (halved > 0 && halved <= b) halved_columns = half_wide;
  c = round_up(std::min(m * widest, keeps_b ? band * widest : rows * columns), 64);
}

std::int64_t attention_thread_floats(AttentionSizes const& sizes) {
  auto const width = round_up(sizes.head_dim, row_unit);
  auto const of_document = [&](std::int64_t tokens) {
    return round_up(sizes.longest > 0 ? std::min(tokens, sizes.longest) : tokens, row_unit);
  };
  auto const queries = of_document(sizes.queries);
  auto const rows = std::min(query_tile, queries);
  auto const columns = std::min(key_tile, of_document(sizes.keys));
  return round_up((3 * queries + 5 * columns) * width + 3 * queries + 2 * rows * (columns + 16),
                  64);
}

std::int64_t attention_bytes(AttentionSizes const& sizes, bool backward, Target const& target) {
  auto const all_heads = sizes.batch * sizes.heads;
  // The portable backward pass keeps one float for each query.
  auto const row_bytes = backward ? round_up(all_heads * sizes.queries * 4, 256) : 0;
  // Heads that share keys and values keep their gradients apart until all are done.
  auto const apart_bytes = backward ? 2 * all_heads * sizes.keys * sizes.head_dim * 4 : 0;
  if (target.kind == Target::Kind::cpu) {
    return std::max(row_bytes, target.threads * attention_thread_floats(sizes) * 4 +
                                   (sizes.heads == sizes.kv_heads ? 0 : apart_bytes));
  }
  if (!sizes.cached) return row_bytes;
  auto const parts = all_heads * sizes.queries * ceil_div(sizes.keys, least_keys_in_a_part);
  return std::min(parts, most_key_parts) * (sizes.head_dim + 2) * 4;
}

}  // namespace scratch

std::int64_t gemm_scratch_bytes(std::int64_t m, std::int64_t n, std::int64_t k,
                                Target const& target) {
  if (target.kind == Target::Kind::cuda) {
    // cuBLAS asks for 32 MiB on Hopper, which a product of a few microseconds cannot use.
    bool const is_tiny = static_cast<double>(m) * static_cast<double>(n * k) < 1 << 22;
    return is_tiny ? 128 << 10 : 32 << 20;
  }
  return target.threads * scratch::GemmBlocks(m, n, k).floats() * 4;
}

std::int64_t decoding_scratch_bytes(TensorType const& b, std::int64_t n, std::int64_t k,
                                    Target const& target) {
  bool const has_panels = b.encoding != Encoding::plain && target.kind == Target::Kind::cuda;
  return has_panels ? scratch::panel_bytes(b.dtype, n, k) : 0;
}

}  // namespace keel
