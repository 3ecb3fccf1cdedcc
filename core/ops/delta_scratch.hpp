#pragma once

#include <algorithm>
#include <cstdint>
#include <keel/tensor.hpp>

#include "base/arithmetic.hpp"

// How the delta rule lays out its scratch and its state. All sizes are in floats.
namespace keel::scratch {

/// The tokens of a chunk. Longer chunks cost more arithmetic, and a larger state in sampling.
constexpr std::int64_t delta_chunk = 32;
/// A chunk's square tables have a further row and column, and are padded to whole vectors.
constexpr std::int64_t delta_table_side = delta_chunk + 8;

struct DeltaSizes {
  std::int64_t tokens, key_heads;
  std::int64_t group;  // value heads for each key head
  std::int64_t key_dim, value_dim;

  static DeltaSizes of(TensorType const& k, TensorType const& v) {
    return {k.shape[0] * k.shape[1], k.shape[2], v.shape[2] / std::max<std::int64_t>(k.shape[2], 1),
            k.shape[3], v.shape[3]};
  }

  /// What a value head keeps of a sampled text: its memory, and the chunk that is not yet full.
  std::int64_t state() const {
    return key_dim * value_dim + delta_chunk * (key_dim + 2 * value_dim) +
           2 * delta_table_side * delta_table_side;
  }
};

enum class DeltaPass { forward, backward, sampling };

/// What `heads` key heads hand from one launch to the next, and then a room for each team.
struct DeltaScratch {
  DeltaScratch(DeltaSizes const& sizes, DeltaPass pass, Target const& target) {
    auto const [tokens, key_heads, group, key_dim, value_dim] = sizes;
    if (pass != DeltaPass::sampling) {
      value_head = tokens * (2 * delta_chunk + 2);
      if (pass == DeltaPass::backward)
        value_head += 2 * (tokens + ceil_div(tokens, delta_chunk) * key_dim) * value_dim;
      value_head = round_up(value_head, 16);
      key_head = round_up(2 * tokens * key_dim, 16) + group * value_head;
    }
    auto const widest = round_up(std::max({key_dim, value_dim, delta_chunk}), 32);
    packing = widest * widest;
    room = round_up(packing + key_dim * value_dim + delta_chunk * (5 * key_dim + 3 * value_dim) +
                        8 * delta_table_side * delta_table_side,
                    16);
    // A few heads at a time keep a processor's threads busy, and stay in its cache.
    bool const on_gpu = target.kind == Target::Kind::cuda;
    auto const busy = ceil_div(std::int64_t{2} * target.threads, std::max<std::int64_t>(group, 1));
    heads = on_gpu ? key_heads : std::min(key_heads, busy);
    teams = on_gpu ? std::min<std::int64_t>(tokens * key_heads * group, 512) : target.threads;
  }

  std::int64_t bytes() const { return (heads * key_head + teams * room) * 4; }

  std::int64_t value_head = 0, key_head = 0;  // the second includes its group's
  std::int64_t room = 0, packing = 0;         // likewise
  std::int64_t heads = 0, teams = 0;
};

}  // namespace keel::scratch
