#pragma once

#include <cstdint>
#include <keel/launch.hpp>

#include "kernels/visibility.hpp"

namespace keel {

/// [batch, seq, heads, head_dim], in which one token's heads are adjacent.
struct HeadsRef {
  void* data = nullptr;
  std::int64_t token_stride = 0;  // in elements; a row is seq × token_stride
};

/// One rank's attention, whether its operands came packed or apart.
struct Attention {
  DType dtype = DType::f32;
  std::int64_t batch = 0;
  std::int64_t queries = 0;  // tokens of a row
  std::int64_t keys = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;
  std::int64_t value_dim = 0;  // of v, out and their gradients; at most head_dim
  float scale = 1;
  Visibility visibility;
  HeadsRef q, k, v, out;
  HeadsRef log_sum;  // fp32 [batch, queries, heads]; -inf where the mask leaves no keys
  std::int32_t const* mask = nullptr;  // [batch, keys], 0 where a key is hidden; or null
  /// If set, [slots, keys]: the row of `k` and `v` that has each key of a query's slot.
  std::int32_t const* cache_rows = nullptr;

  float dropout = 0;               // 0 outside training
  std::int64_t first_example = 0;  // global, for dropout
  std::int64_t first_head = 0;
  std::int64_t padded_length = 0;  // if there are places

  HeadsRef d_out, d_q, d_k, d_v;  // backward only; the last three are overwritten
};

inline Sight sight_of(Attention const& p) { return {p.visibility, p.queries, p.keys}; }

/// Where `k` and `v` have a key, counting through all their rows.
KEEL_INLINE std::int64_t key_row(Attention const& p, std::int64_t row, std::int64_t query,
                                 std::int64_t key) {
  if (p.cache_rows == nullptr) return row * p.keys + key;
  return p.cache_rows[p.visibility.places[query].example * p.keys + key];
}

KEEL_INLINE float& log_sum_of(Attention const& p, std::int64_t row, std::int64_t head,
                              std::int64_t query) {
  return static_cast<float*>(
      p.log_sum.data)[(row * p.queries + query) * p.log_sum.token_stride + head];
}

/// Where a query's dropout factors lie in the padded step. Add a key's place in reading order.
struct DropoutLine {
  std::int64_t example, origin;
};

KEEL_INLINE DropoutLine dropout_line(Attention const& p, Sight const& sight, std::int64_t row,
                                     std::int64_t head, std::int64_t query) {
  head += p.first_head;
  if (!sight.has_places()) return {p.first_example + row, (head * p.queries + query) * p.keys};
  auto const& place = sight.place(row, query);
  return {place.example, (head * p.padded_length + place.index) * p.padded_length + place.index -
                             sight.token_of_query(row, query)};
}

/// What a launch of `attention`, or of its gradient, asks for.
Attention attention_of(Launch const& launch);
Attention attention_gradient_of(Launch const& launch);

/// If the node has sinks, turns the results of attention without them into those with them. The
/// backward kernels need know no more than those results.
void add_sinks(Launch const& launch);
void sink_gradient(Launch const& launch);

/// Kokkos alone, for any back end. Backward needs batch × heads × queries floats of scratch.
namespace portable {
void attention_forward(Launch const& launch, Attention const& problem);
void attention_backward(Launch const& launch, Attention const& problem);
}  // namespace portable

}  // namespace keel
