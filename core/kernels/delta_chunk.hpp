#pragma once

#include <keel/places.hpp>

#include "kernels/team.hpp"
#include "ops/delta_scratch.hpp"

// The gated delta rule on one chunk of a document. For token i, let β be its strength, γ what has
// remained of the memory S since the chunk began, e what will remain of its own write at the end,
// and D[i, j] what remains at i of token j's. With unit keys K and queries Q, the chunk's writes N
// solve a triangular system:
//
//     T = (1 + β ∘ D ∘ below(K Kᵀ))⁻¹        P = D ∘ Q Kᵀ
//     N = T X, where X = β ∘ (V − γ ∘ K S)
//     O = γ ∘ Q S + P N                      S ← γ_last S + Kᵀ (e ∘ N)
//
// Chunks begin at their document's start, and row i of each matrix depends on no later row. So a
// token gets the same bits wherever its document lies, and however sampling cuts it up.
namespace keel::kernels::delta {

constexpr Index chunk_size = scratch::delta_chunk;
constexpr Index table_side = scratch::delta_table_side;

/// Rows [from, to) of a chunk. Only in sampling have the earlier ones been done before.
struct Chunk {
  Index token;  // of its row 0
  Index from, to;
  bool is_first, is_last;  // of its document
};

template <class From, class To>
KEEL_INLINE void convert(Row const& row, Index count, From const* from, To* to) {
  row.each(count, [&](Index j) { to[j] = float{from[j]}; });
}

/// An operand of [tokens, heads, width] in any float type.
struct Heads {
  void* data;
  DType dtype;
  Index heads, width;

  explicit Heads(TensorRef const& tensor)
      : data(tensor.data),
        dtype(tensor.type.dtype),
        heads(tensor.type.shape[2]),
        width(tensor.type.shape[3]) {}

  KEEL_INLINE Index at(Index token, Index head) const { return (token * heads + head) * width; }

  KEEL_INLINE void load(Row const& row, Index first, Index count, float* to) const {
    if (dtype == DType::bf16) return convert(row, count, static_cast<BFloat16*>(data) + first, to);
    if (dtype == DType::f16) return convert(row, count, static_cast<Float16*>(data) + first, to);
    convert(row, count, static_cast<float*>(data) + first, to);
  }

  KEEL_INLINE void store(Row const& row, Index first, Index count, float const* from) const {
    if (dtype == DType::bf16)
      return convert(row, count, from, static_cast<BFloat16*>(data) + first);
    if (dtype == DType::f16) return convert(row, count, from, static_cast<Float16*>(data) + first);
    convert(row, count, from, static_cast<float*>(data) + first);
  }
};

KEEL_INLINE float dot(Row const& row, Index count, float const* a, float const* b) {
  return row.sum(count, [&](Index j) { return a[j] * b[j]; });
}

KEEL_INLINE void scale(Row const& row, Index count, float factor, float const* from, float* to) {
  row.each(count, [&](Index j) { to[j] = factor * from[j]; });
}

/// The op's inputs.
struct Rule {
  Heads q, k, v;
  Panel rates, strengths;  // [tokens, value heads]
  TokenPlaces places;
  scratch::DeltaSizes sizes;
  float eps, query_scale;

  /// q is the launch's input `first`.
  Rule(Launch const& launch, std::size_t first)
      : q(launch.inputs[first]),
        k(launch.inputs[first + 1]),
        v(launch.inputs[first + 2]),
        rates{data<float>(launch.inputs[first + 3]), v.heads},
        strengths{data<float>(launch.inputs[first + 4]), v.heads},
        places(launch, launch.inputs[first]),
        sizes(
            scratch::DeltaSizes::of(launch.inputs[first + 1].type, launch.inputs[first + 2].type)),
        eps(static_cast<float>(launch.attrs["eps"].number())),
        query_scale(1 / std::sqrt(static_cast<float>(q.width))) {}
};

/// What a value head's chunk needs besides its values and the memory.
struct Prepared {
  Panel q, k, t, p;
  Panel factors;  // γ and e

  KEEL_INLINE float carried(Index i) const { return factors[i][0]; }
  KEEL_INLINE float lasting(Index i) const { return factors[i][1]; }
};

/// Some of a value head's features.
struct Columns {
  Index head, first, count;
};

KEEL_TEAM_STEP void load_unit_rows(Team const& team, Heads const& x, Chunk const& chunk, Index head,
                                   float eps, float length, Panel const& to) {
  team.rows(chunk.from, chunk.to, [&](Row const& row) {
    float* const unit = to[row.index];
    x.load(row, x.at(chunk.token + row.index, head), x.width, unit);
    scale(row, x.width, length / sqrtf(dot(row, x.width, unit, unit) + eps), unit, unit);
  });
}

/// Normalises a key head's q and k, and multiplies each by the keys so far.
KEEL_INLINE void score(Team const& team, Rule const& rule, Chunk const& chunk, Index key_head,
                       Prepared const& own, Panel const& qk, Panel const& kk) {
  load_unit_rows(team, rule.q, chunk, key_head, rule.eps, rule.query_scale, own.q);
  load_unit_rows(team, rule.k, chunk, key_head, rule.eps, 1, own.k);
  Index const from = chunk.from;
  Index const rows = chunk.to - from;
  team.multiply({rows, chunk.to, rule.k.width, own.q.from(from), own.k.transpose(), qk.from(from)});
  team.multiply({rows, chunk.to, rule.k.width, own.k.from(from), own.k.transpose(), kk.from(from)});
}

/// Row i + 1 gets γ and then D's row i. Products lose less than differences of summed rates would,
/// and those that no sum can show become 0 before they are subnormal.
KEEL_TEAM_STEP void fill_decays(Team const& team, Rule const& rule, Chunk const& chunk, Index head,
                                Panel const& decays) {
  if (chunk.from == 0) team.each(table_side, [&](Index j) { decays[0][j] = j == 0 ? 1.0F : 0.0F; });
  for (Index i = chunk.from; i < chunk.to; ++i) {
    float const kept = expf(-rule.rates[chunk.token + i][head]);
    float const* const before = decays[i];
    float* const now = decays[i + 1];
    team.each(table_side, [&](Index j) {
      float const left = before[j] * kept;
      now[j] = j == i + 1 ? 1.0F : left < 0x1p-40F ? 0.0F : left;
    });
  }
  team.barrier();
}

/// The tables of a chunk whose earlier rows its later ones need.
struct Tables {
  Panel decays;
  Panel inverse;  // T as it would be without decay, which D then multiplies

  KEEL_INLINE explicit Tables(Shelf& shelf)
      : decays(shelf.take(table_side, table_side)), inverse(shelf.take(table_side, table_side)) {}
};

/// Completes `own`, after `score`.
KEEL_TEAM_STEP void prepare(Team const& team, Rule const& rule, Chunk const& chunk, Index head,
                            Panel const& qk, Panel const& kk, Tables const& tables,
                            Prepared const& own) {
  fill_decays(team, rule, chunk, head, tables.decays);
  for (Index i = chunk.from; i < chunk.to; ++i) {
    float const strength = rule.strengths[chunk.token + i][head];
    float* const solved = tables.inverse[i];
    team.each(chunk_size, [&](Index j) { solved[j] = j == i ? 1.0F : 0.0F; });
    for (Index earlier = 0; earlier < i; ++earlier) {
      float const overlap = strength * kk[i][earlier];
      float const* const known = tables.inverse[earlier];
      team.each(chunk_size, [&](Index j) { solved[j] -= overlap * known[j]; });
    }
  }
  team.each(chunk.to, [&](Index i) {
    own.factors[i][0] = tables.decays[i + 1][0];
    own.factors[i][1] = tables.decays[chunk.to][i + 1];
  });
  team.barrier();
  team.rows(chunk.from, chunk.to, [&](Row const& row) {
    Index const i = row.index;
    float const* const decay = tables.decays[i + 1] + 1;
    row.each(chunk.to, [&](Index j) {
      own.t[i][j] = decay[j] * tables.inverse[i][j];
      own.p[i][j] = decay[j] * qk[i][j];
    });
  });
}

/// S, X and N, for some columns. A document's first chunk does not read its memory.
struct Recurrence {
  Panel memory, errors, writes;
};

KEEL_TEAM_STEP void find_writes(Team const& team, Rule const& rule, Chunk const& chunk,
                                Columns const& columns, Prepared const& own,
                                Recurrence const& now) {
  Index const from = chunk.from;
  Index const rows = chunk.to - from;
  Index const count = columns.count;
  if (!chunk.is_first)
    team.multiply({rows, count, rule.k.width, own.k.from(from), now.memory, now.errors.from(from)});
  team.rows(from, chunk.to, [&](Row const& row) {
    Index const token = chunk.token + row.index;
    float const strength = rule.strengths[token][columns.head];
    float const carried = own.carried(row.index);
    float* const value = now.writes[row.index];
    float* const error = now.errors[row.index];
    rule.v.load(row, rule.v.at(token, columns.head) + columns.first, count, value);
    if (chunk.is_first) return scale(row, count, strength, value, error);
    row.each(count, [&](Index j) { error[j] = strength * (value[j] - carried * error[j]); });
  });
  team.multiply({rows, count, chunk.to, own.t.from(from), now.errors, now.writes.from(from)});
}

/// Writes the memory after a full chunk to `next`, which may be the one before it. Spoils X.
KEEL_TEAM_STEP void carry(Team const& team, Chunk const& chunk, Index key_dim, Index count,
                          Prepared const& own, Recurrence const& now, Panel const& next) {
  team.rows(0, chunk_size, [&](Row const& row) {
    scale(row, count, own.lasting(row.index), now.writes[row.index], now.errors[row.index]);
  });
  float const carried = own.carried(chunk_size - 1);
  team.rows(0, chunk.is_first ? 0 : key_dim, [&](Row const& row) {
    scale(row, count, carried, now.memory[row.index], next[row.index]);
  });
  team.multiply({key_dim, count, chunk_size, own.k.transpose(), now.errors, next, !chunk.is_first});
}

}  // namespace keel::kernels::delta
