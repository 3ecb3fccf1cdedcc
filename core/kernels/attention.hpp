#pragma once

#include <cstdint>
#include <keel/launch.hpp>

namespace keel {

/// [batch, seq, heads, head_dim], in which one token's heads are adjacent.
struct HeadsRef {
  void* data = nullptr;
  std::int64_t token_stride = 0;  // in elements; an example is seq × token_stride
};

/// One rank's attention, whether its operands came packed or apart.
struct Attention {
  DType dtype = DType::f32;
  std::int64_t batch = 0;
  std::int64_t queries = 0;  // tokens of an example
  std::int64_t keys = 0;     // equal to `queries` if causal
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;
  float scale = 1;
  bool causal = false;
  HeadsRef q, k, v, out;
  float* log_sum = nullptr;            // [batch, heads, queries]; -inf where a row has no keys
  std::int32_t const* mask = nullptr;  // [batch, keys], 0 where a key is hidden; or null

  float dropout = 0;               // 0 outside training
  std::int64_t first_example = 0;  // global, for dropout
  std::int64_t first_head = 0;

  HeadsRef d_out, d_q, d_k, d_v;  // backward only; the last three are overwritten
};

/// What a launch of `attention`, or of its gradient, asks for.
Attention attention_of(Launch const& launch);
Attention attention_gradient_of(Launch const& launch);

/// Kokkos alone, for any back end. Backward needs batch × heads × queries floats of scratch.
namespace portable {
void attention_forward(Launch const& launch, Attention const& problem);
void attention_backward(Launch const& launch, Attention const& problem);
}  // namespace portable

}  // namespace keel
