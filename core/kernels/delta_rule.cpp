#include "kernels/delta_pass.hpp"
#include "kernels/mixers.hpp"

namespace keel::kernels {
namespace delta {
namespace {

/// Stores O, by way of `sums`.
KEEL_TEAM_STEP void read_out(Team const& team, Chunk const& chunk, Columns const& columns,
                             Index key_dim, Prepared const& own, Recurrence const& now,
                             Panel const& sums, Heads const& out) {
  Index const from = chunk.from;
  Index const rows = chunk.to - from;
  Index const count = columns.count;
  if (!chunk.is_first) {
    team.multiply({rows, count, key_dim, own.q.from(from), now.memory, sums.from(from)});
    team.rows(from, chunk.to, [&](Row const& row) {
      scale(row, count, own.carried(row.index), sums[row.index], sums[row.index]);
    });
  }
  team.multiply(
      {rows, count, chunk.to, own.p.from(from), now.writes, sums.from(from), !chunk.is_first});
  team.rows(from, chunk.to, [&](Row const& row) {
    Index const first = out.at(chunk.token + row.index, columns.head) + columns.first;
    out.store(row, first, count, sums[row.index]);
  });
}

void scan(Launch const& launch, Pass const& pass) {
  Heads const out(launch.outputs[0]);
  for_each_in_teams(
      launch, "delta_rule.scan", rooms_of(launch, pass.layout), pass.spans(), pass.strands(),
      KOKKOS_LAMBDA(Team const& team, Index span, Index strand) {
        auto const columns = pass.columns(strand);
        Index const key_dim = pass.rule.k.width;
        Shelf room{team.room};
        Panel const sums = room.take(chunk_size, columns.count);
        Recurrence const now{room.take(key_dim, columns.count),
                             room.take(chunk_size, columns.count),
                             room.take(chunk_size, columns.count)};
        pass.each_in_turn(span, false, [&](Chunk const& chunk) {
          auto const own = pass.prepared(columns.head, chunk);
          find_writes(team, pass.rule, chunk, columns, own, now);
          read_out(team, chunk, columns, key_dim, own, now, sums, out);
          if (!chunk.is_last) carry(team, chunk, key_dim, columns.count, own, now, now.memory);
        });
      });
}

/// Takes one value head of a sampled text through tokens [first, end), from where its state is.
KEEL_INLINE void go_on(Team const& team, Rule const& rule, Index first, Index end, Index head,
                       Shelf state, Heads const& out) {
  Index const key_dim = rule.k.width;
  Columns const columns{head, 0, rule.v.width};
  Shelf room{team.room};
  Panel const qk = room.take(chunk_size, chunk_size);
  Panel const kk = room.take(chunk_size, chunk_size);
  Panel const sums = room.take(chunk_size, columns.count);
  Prepared const own{room.take(chunk_size, key_dim), state.take(chunk_size, key_dim),
                     room.take(chunk_size, chunk_size), room.take(chunk_size, chunk_size),
                     room.take(chunk_size, 2)};
  Tables const tables(state);
  Recurrence const now{state.take(key_dim, columns.count), state.take(chunk_size, columns.count),
                       state.take(chunk_size, columns.count)};
  while (first < end) {
    Index const position = rule.places[first].before;
    Index const from = position % chunk_size;
    Index const to = from + end - first < chunk_size ? from + end - first : Index{chunk_size};
    Chunk const chunk{first - from, from, to, position == from, to < chunk_size};
    score(team, rule, chunk, head / rule.sizes.group, own, qk, kk);
    prepare(team, rule, chunk, head, qk, kk, tables, own);
    find_writes(team, rule, chunk, columns, own, now);
    read_out(team, chunk, columns, key_dim, own, now, sums, out);
    if (!chunk.is_last) carry(team, chunk, key_dim, columns.count, own, now, now.memory);
    first += to - from;
  }
}

void sample(Launch const& launch, float* states) {
  Rule const rule(launch, 0);
  Heads const out(launch.outputs[0]);
  Index const tokens = rule.sizes.tokens;
  Index const floats = rule.sizes.state();
  auto const rooms = rooms_of(launch, layout_of(launch, rule.sizes, scratch::DeltaPass::sampling));
  for_each_in_teams(
      launch, "delta_rule.sample", rooms, tokens, rule.v.heads,
      KOKKOS_LAMBDA(Team const& team, Index first, Index head) {
        Index const slot = rule.places[first].example;
        if (first > 0 && rule.places[first - 1].example == slot) return;
        Index end = first + 1;
        while (end < tokens && rule.places[end].example == slot) ++end;
        go_on(team, rule, first, end, head, {states + (slot * rule.v.heads + head) * floats}, out);
      });
}

void forward(Launch const& launch) {
  if (count(launch.outputs[0]) == 0) return;
  if (auto const state = find_operand(launch.attrs, launch.inputs.size(), "memory"))
    return sample(launch, data<float>(launch.inputs[*state]));
  for (Pass pass(launch, 0, scratch::DeltaPass::forward); pass.key_heads() > 0;
       pass.first_head += pass.layout.heads) {
    prepare_chunks(launch, pass);
    scan(launch, pass);
  }
}

}  // namespace

void prepare_chunks(Launch const& launch, Pass const& pass) {
  for_each_in_teams(
      launch, "delta_rule.prepare", rooms_of(launch, pass.layout), pass.spans(), pass.key_heads(),
      KOKKOS_LAMBDA(Team const& team, Index span, Index strand) {
        Index const key_head = pass.first_head + strand;
        Index const first = key_head * pass.rule.sizes.group;
        Shelf room{team.room};
        Panel const qk = room.take(chunk_size, chunk_size);
        Panel const kk = room.take(chunk_size, chunk_size);
        Tables const tables(room);
        pass.each_chunk(span, [&](Chunk const& chunk) {
          score(team, pass.rule, chunk, key_head, pass.prepared(first, chunk), qk, kk);
          for (Index head = first; head < first + pass.rule.sizes.group; ++head)
            prepare(team, pass.rule, chunk, head, qk, kk, tables, pass.prepared(head, chunk));
        });
      });
}

}  // namespace delta

void add_delta_rule_kernels(Registry& registry) {
  registry.add_kernel("delta_rule", delta::forward);
  registry.add_kernel("delta_rule.gradient", delta::gradient);
}

}  // namespace keel::kernels
