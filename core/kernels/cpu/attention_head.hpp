#pragma once

#include <algorithm>

#include "kernels/cpu/attention_work.hpp"
#include "kernels/cpu/tiles.hpp"
#include "ops/scratch.hpp"

/// One thread's attention for one head of a task.
namespace keel::cpu {

/// Some keys of one stripe, which are packed together.
struct Block {
  TokenRange keys;
  Index stripe;
};

/// One head of a tensor whose heads have `dim` features.
inline Stored stored(Attention const& p, HeadsRef const& tensor, Index dim, Index token,
                     Index head) {
  return Stored{tensor.data, p.dtype, tensor.token_stride}.at(token, head * dim);
}

/// Calls visit(block) for these tokens' keys.
template <class Visit>
void each_block(Sight const& sight, TokenRange tokens, Visit const& visit) {
  for (Index stripe = 0; stripe < sight.stripes(); ++stripe) {
    auto const keys = sight.stored(tokens, stripe);
    for (Index key = keys.first; key < keys.end; key += scratch::key_tile)
      visit(Block{{key, std::min(key + scratch::key_tile, keys.end)}, stripe});
  }
}

void head_forward(Launch const& launch, Attention const& p, AttentionTask const& task, Index head,
                  float* scratch);

/// If heads share keys, `apart` takes each one's gradients of them, as
/// [batch, heads, keys, head_dim + value_dim].
void head_backward(Launch const& launch, Attention const& p, AttentionTask const& task, Index head,
                   float* scratch, float* apart);

}  // namespace keel::cpu
