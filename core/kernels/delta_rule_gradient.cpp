// The delta rule's backward pass, in the letters of delta_chunk.hpp. It keeps only its inputs: one
// scan makes the writes and memories again, and one goes back through the chunks with
//
//     dX = Tᵀ (Pᵀ dO + e ∘ K dS')        dS = γ_last dS' + Qᵀ (γ ∘ dO) − Kᵀ (γ ∘ β ∘ dX)
//
// where S' is the memory after the chunk. All else then follows for each chunk by itself.

#include "kernels/delta_pass.hpp"

namespace keel::kernels::delta {
namespace {

/// What the scans leave of a value head's chunk.
struct Scanned {
  Panel writes, d_errors;
  Panel memory, d_memory;  // unless it is its document's first
  Panel next, d_next;      // unless it is the last
};

/// A chunk with a memory follows a full one, so no two of them begin in the same span.
KEEL_INLINE Scanned scanned(Pass const& pass, Columns const& columns, Chunk const& chunk) {
  auto const& sizes = pass.rule.sizes;
  auto rest = pass.rest(columns.head);
  Panel const writes = rest.take(sizes.tokens, sizes.value_dim);
  Panel const d_errors = rest.take(sizes.tokens, sizes.value_dim);
  Panel const memories = rest.take(pass.spans() * sizes.key_dim, sizes.value_dim);
  Panel const d_memories = rest.take(pass.spans() * sizes.key_dim, sizes.value_dim);
  Index const own = chunk.token / chunk_size * sizes.key_dim;
  Index const next = chunk.is_last ? own : own + sizes.key_dim;
  Index const first = columns.first;
  return {writes.from(chunk.token, first), d_errors.from(chunk.token, first),
          memories.from(own, first),       d_memories.from(own, first),
          memories.from(next, first),      d_memories.from(next, first)};
}

void replay(Launch const& launch, Pass const& pass) {
  for_each_in_teams(
      launch, "delta_rule.replay", rooms_of(launch, pass.layout), pass.spans(), pass.strands(),
      KOKKOS_LAMBDA(Team const& team, Index span, Index strand) {
        auto const columns = pass.columns(strand);
        pass.each_in_turn(span, false, [&](Chunk const& chunk) {
          auto const own = pass.prepared(columns.head, chunk);
          auto const kept = scanned(pass, columns, chunk);
          Recurrence const now{kept.memory, {team.room, columns.count}, kept.writes};
          find_writes(team, pass.rule, chunk, columns, own, now);
          if (!chunk.is_last)
            carry(team, chunk, pass.rule.k.width, columns.count, own, now, kept.next);
        });
      });
}

KEEL_TEAM_STEP void step_back(Team const& team, Pass const& pass, Chunk const& chunk,
                              Columns const& columns, Heads const& d_out) {
  auto const own = pass.prepared(columns.head, chunk);
  auto const kept = scanned(pass, columns, chunk);
  Index const n = chunk.to;
  Index const count = columns.count;
  Index const key_dim = pass.rule.k.width;
  Shelf room{team.room};
  Panel const d_sums = room.take(chunk_size, count);
  Panel const d_writes = room.take(chunk_size, count);
  if (!chunk.is_last) team.multiply({n, count, key_dim, own.k, kept.d_next, d_writes});
  team.rows(0, n, [&](Row const& row) {
    Index const i = row.index;
    d_out.load(row, d_out.at(chunk.token + i, columns.head) + columns.first, count, d_sums[i]);
    if (!chunk.is_last) scale(row, count, own.lasting(i), d_writes[i], d_writes[i]);
  });
  team.multiply({n, count, n, own.p.transpose(), d_sums, d_writes, !chunk.is_last});
  team.multiply({n, count, n, own.t.transpose(), d_writes, kept.d_errors});
  if (chunk.is_first) return;

  Panel const d_recalled = d_writes;
  team.rows(0, n, [&](Row const& row) {
    Index const i = row.index;
    float const strength = pass.rule.strengths[chunk.token + i][columns.head];
    scale(row, count, own.carried(i), d_sums[i], d_sums[i]);
    scale(row, count, -own.carried(i) * strength, kept.d_errors[i], d_recalled[i]);
  });
  team.rows(0, chunk.is_last ? 0 : key_dim, [&](Row const& row) {
    scale(row, count, own.carried(n - 1), kept.d_next[row.index], kept.d_memory[row.index]);
  });
  team.multiply({key_dim, count, n, own.q.transpose(), d_sums, kept.d_memory, !chunk.is_last});
  team.multiply({key_dim, count, n, own.k.transpose(), d_recalled, kept.d_memory, true});
}

void scan_back(Launch const& launch, Pass const& pass) {
  Heads const d_out(launch.inputs[0]);
  for_each_in_teams(
      launch, "delta_rule.scan_back", rooms_of(launch, pass.layout), pass.spans(), pass.strands(),
      KOKKOS_LAMBDA(Team const& team, Index span, Index strand) {
        pass.each_in_turn(span, true, [&](Chunk const& chunk) {
          step_back(team, pass, chunk, pass.columns(strand), d_out);
        });
      });
}

struct Gradients {
  Heads out, q, k, v;
  Panel rates, strengths;
};

/// A team's room while it works on one chunk of a key head.
struct Work {
  KEEL_INLINE Work(Shelf room, Index key_dim, Index value_dim)
      : kk(room.take(chunk_size, chunk_size)),
        d_qk(room.take(chunk_size, chunk_size)),
        d_kk(room.take(chunk_size, chunk_size)),
        dq(room.take(chunk_size, key_dim)),
        dk(room.take(chunk_size, key_dim)),
        incoming(room.take(2 * chunk_size, value_dim)),
        by_writes(room.take(2 * chunk_size, chunk_size)),
        by_memory(room.take(2 * chunk_size, key_dim)),
        by_next(room.take(chunk_size, key_dim)),
        values(room.take(chunk_size, value_dim)),
        decays(room.take(table_side, table_side)),
        d_logs(room.take(table_side, table_side)) {}

  Panel kk;
  Panel d_qk, d_kk, dq, dk;    // summed over the value heads
  Panel incoming;              // dO, and below it dX
  Panel by_writes, by_memory;  // that, times Nᵀ and Sᵀ
  Panel by_next;               // N dS'ᵀ
  Panel values, decays;
  /// For the log of what remains of S (column 0) or of token j's write (column j + 1), at token i
  /// (row i) or in S' (the last row).
  Panel d_logs;
};

/// What one token of a value head gives: dV and dβ, and its parts of the other gradients.
KEEL_INLINE void token_gradients(Row const& row, Rule const& rule, Chunk const& chunk, Index head,
                                 Prepared const& own, Work const& work, Gradients const& d) {
  Index const i = row.index;
  Index const n = chunk.to;
  Index const token = chunk.token + i;
  Index const key_dim = rule.k.width;
  float const strength = rule.strengths[token][head];
  float const* const d_error = work.incoming[n + i];
  rule.v.load(row, rule.v.at(token, head), rule.v.width, work.values[i]);
  float d_strength = dot(row, rule.v.width, d_error, work.values[i]);
  scale(row, rule.v.width, strength, d_error, work.values[i]);
  d.v.store(row, d.v.at(token, head), rule.v.width, work.values[i]);

  float const* const decay = work.decays[i + 1] + 1;
  float const* const dp = work.by_writes[i];
  float const* const undone = work.by_writes[n + i];
  d_strength -= row.sum(i, [&](Index j) { return undone[j] * decay[j] * work.kk[i][j]; });
  row.each(n, [&](Index j) {
    float const d_overlap = j < i ? -strength * undone[j] * decay[j] : 0.0F;
    work.d_qk[i][j] += dp[j] * decay[j];
    work.d_kk[i][j] += d_overlap;
    work.d_logs[i][j + 1] = dp[j] * own.p[i][j] + d_overlap * work.kk[i][j];
  });

  float d_carried = 0;
  if (!chunk.is_first) {
    float const carried = own.carried(i);
    float const* const read = work.by_memory[i];
    float const* const recalled = work.by_memory[n + i];
    float const along_key = carried * dot(row, key_dim, own.k[i], recalled);
    d_strength -= along_key;
    d_carried = carried * dot(row, key_dim, own.q[i], read) - strength * along_key;
    row.each(key_dim, [&](Index j) {
      work.dq[i][j] += carried * read[j];
      work.dk[i][j] -= carried * strength * recalled[j];
    });
  }
  float d_lasting = 0;
  if (!chunk.is_last) {
    float const lasting = own.lasting(i);
    d_lasting = lasting * dot(row, key_dim, own.k[i], work.by_next[i]);
    row.each(key_dim, [&](Index j) { work.dk[i][j] += lasting * work.by_next[i][j]; });
  }
  row.once([&] {
    d.strengths[token][head] = d_strength;
    work.d_logs[i][0] = d_carried;
    work.d_logs[n][i + 1] = d_lasting;
  });
}

KEEL_TEAM_STEP void head_gradients(Team const& team, Pass const& pass, Chunk const& chunk,
                                   Index head, Work const& work, Gradients const& d) {
  auto const& rule = pass.rule;
  Index const n = chunk.to;
  Index const key_dim = rule.k.width;
  Index const value_dim = rule.v.width;
  auto const own = pass.prepared(head, chunk);
  auto const kept = scanned(pass, {head, 0, value_dim}, chunk);
  fill_decays(team, rule, chunk, head, work.decays);
  team.rows(0, n, [&](Row const& row) {
    d.out.load(row, d.out.at(chunk.token + row.index, head), value_dim, work.incoming[row.index]);
    convert(row, value_dim, kept.d_errors[row.index], work.incoming[n + row.index]);
  });
  team.multiply({2 * n, n, value_dim, work.incoming, kept.writes.transpose(), work.by_writes});
  if (!chunk.is_first) {
    team.multiply(
        {2 * n, key_dim, value_dim, work.incoming, kept.memory.transpose(), work.by_memory});
  }
  if (!chunk.is_last)
    team.multiply({n, key_dim, value_dim, kept.writes, kept.d_next.transpose(), work.by_next});
  team.rows(0, n, [&](Row const& row) { token_gradients(row, rule, chunk, head, own, work, d); });
  team.rows(0, 1, [&](Row const& row) {
    Index const passed_on = chunk.is_first || chunk.is_last ? 0 : key_dim * value_dim;
    float const along = dot(row, passed_on, kept.memory.data, kept.d_next.data);
    row.once([&] { work.d_logs[n][0] = own.carried(n - 1) * along; });
  });

  // A token's rate shrinks all that was written before it and is read from it on.
  for (Index i = n - 1; i >= 0; --i)
    team.each(i + 1, [&](Index j) { work.d_logs[i][j] += work.d_logs[i + 1][j]; });
  team.barrier();
  team.rows(0, n, [&](Row const& row) {
    float const sum = row.sum(row.index + 1, [&](Index j) { return work.d_logs[row.index][j]; });
    row.once([&] { d.rates[chunk.token + row.index][head] = -sum; });
  });
}

/// Stores the gradient of x, from that of x normalised to `length`.
KEEL_TEAM_STEP void unit_gradients(Team const& team, Heads const& x, Chunk const& chunk, Index head,
                                   float eps, float length, Panel const& d_units, Panel const& room,
                                   Heads const& dx) {
  team.rows(0, chunk.to, [&](Row const& row) {
    Index const first = x.at(chunk.token + row.index, head);
    float* const raw = room[row.index];
    float* const d_unit = d_units[row.index];
    x.load(row, first, x.width, raw);
    float const square = dot(row, x.width, raw, raw) + eps;
    float const along = dot(row, x.width, raw, d_unit) / square;
    float const factor = length / sqrtf(square);
    row.each(x.width, [&](Index j) { d_unit[j] = factor * (d_unit[j] - along * raw[j]); });
    dx.store(row, first, x.width, d_unit);
  });
}

KEEL_TEAM_STEP void chunk_gradients(Team const& team, Pass const& pass, Chunk const& chunk,
                                    Index key_head, Gradients const& d) {
  auto const& rule = pass.rule;
  Index const n = chunk.to;
  Index const key_dim = rule.k.width;
  Index const first = key_head * rule.sizes.group;
  auto const own = pass.prepared(first, chunk);
  Work const work({team.room}, key_dim, rule.v.width);
  team.rows(0, n, [&](Row const& row) {
    Index const i = row.index;
    row.each(n, [&](Index j) { work.d_qk[i][j] = work.d_kk[i][j] = 0; });
    row.each(key_dim, [&](Index j) { work.dq[i][j] = work.dk[i][j] = 0; });
  });
  team.multiply({n, n, key_dim, own.k, own.k.transpose(), work.kk});
  for (Index head = first; head < first + rule.sizes.group; ++head)
    head_gradients(team, pass, chunk, head, work, d);

  Panel const both_ways = work.kk;
  team.rows(0, n, [&](Row const& row) {
    Index const i = row.index;
    row.each(n, [&](Index j) { both_ways[i][j] = work.d_kk[i][j] + work.d_kk[j][i]; });
  });
  team.multiply({n, key_dim, n, work.d_qk, own.k, work.dq, true});
  team.multiply({n, key_dim, n, work.d_qk.transpose(), own.q, work.dk, true});
  team.multiply({n, key_dim, n, both_ways, own.k, work.dk, true});
  unit_gradients(team, rule.q, chunk, key_head, rule.eps, rule.query_scale, work.dq, work.by_next,
                 d.q);
  unit_gradients(team, rule.k, chunk, key_head, rule.eps, 1, work.dk, work.by_next, d.k);
}

void finish(Launch const& launch, Pass const& pass) {
  auto const& out = launch.outputs;
  Gradients const d{Heads(launch.inputs[0]),
                    Heads(out[0]),
                    Heads(out[1]),
                    Heads(out[2]),
                    {data<float>(out[3]), pass.rule.v.heads},
                    {data<float>(out[4]), pass.rule.v.heads}};
  for_each_in_teams(
      launch, "delta_rule.gradient", rooms_of(launch, pass.layout), pass.spans(), pass.key_heads(),
      KOKKOS_LAMBDA(Team const& team, Index span, Index strand) {
        pass.each_chunk(span, [&](Chunk const& chunk) {
          chunk_gradients(team, pass, chunk, pass.first_head + strand, d);
        });
      });
}

}  // namespace

void gradient(Launch const& launch) {
  if (count(launch.inputs[0]) == 0) return;
  for (Pass pass(launch, 1, scratch::DeltaPass::backward); pass.key_heads() > 0;
       pass.first_head += pass.layout.heads) {
    prepare_chunks(launch, pass);
    replay(launch, pass);
    scan_back(launch, pass);
    finish(launch, pass);
  }
}

}  // namespace keel::kernels::delta
