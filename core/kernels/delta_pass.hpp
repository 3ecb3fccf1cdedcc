#pragma once

#include "kernels/delta_chunk.hpp"

// How a training pass of the delta rule shares out its chunks. A span is `chunk_size` tokens of the
// launch, and stands for the chunks or documents that begin in it, so no table of them is needed.
namespace keel::kernels::delta {

/// The layout for as many threads as there are, or as the scratch was planned for.
inline scratch::DeltaScratch layout_of(Launch const& launch, scratch::DeltaSizes const& sizes,
                                       scratch::DeltaPass pass) {
  Target target{.kind = Row::workers > 1 ? Target::Kind::cuda : Target::Kind::cpu};
  if (target.kind == Target::Kind::cpu) target.threads = host_space(launch).concurrency();
  for (; target.threads > 0; --target.threads) {
    scratch::DeltaScratch const layout(sizes, pass, target);
    if (layout.bytes() <= std::ssize(launch.scratch)) return layout;
  }
  throw std::logic_error("a kernel was given too little scratch");
}

inline Rooms rooms_of(Launch const& launch, scratch::DeltaScratch const& layout) {
  return {reinterpret_cast<float*>(launch.scratch.data()) + layout.heads * layout.key_head,
          layout.teams, layout.room, layout.packing};
}

/// The key heads from `first_head` on that are in the scratch together.
struct Pass {
  /// A GPU cuts a head's values into strands of this many, since they never meet.
  static constexpr Index strand_width = Row::workers > 1 ? 32 : Index{1} << 30;

  Rule rule;
  scratch::DeltaScratch layout;
  float* shared;
  Index first_head = 0;

  Pass(Launch const& launch, std::size_t first_input, scratch::DeltaPass pass)
      : rule(launch, first_input),
        layout(layout_of(launch, rule.sizes, pass)),
        shared(reinterpret_cast<float*>(launch.scratch.data())) {}

  Index key_heads() const { return std::min(layout.heads, rule.k.heads - first_head); }
  Index strands() const { return key_heads() * rule.sizes.group * strands_per_head(); }
  KEEL_INLINE Index spans() const { return (rule.sizes.tokens + chunk_size - 1) / chunk_size; }

  KEEL_INLINE Columns columns(Index strand) const {
    Index const first = strand % strands_per_head() * strand_width;
    Index const left = rule.v.width - first;
    return {first_head * rule.sizes.group + strand / strands_per_head(), first,
            left < strand_width ? left : Index{strand_width}};
  }

  KEEL_INLINE Prepared prepared(Index head, Chunk const& chunk) const {
    Index const tokens = rule.sizes.tokens;
    Shelf keys{of_key_head(head) + rule.sizes.group * layout.value_head};
    Shelf own{of_value_head(head)};
    return {keys.take(tokens, rule.k.width).from(chunk.token),
            keys.take(tokens, rule.k.width).from(chunk.token),
            own.take(tokens, chunk_size).from(chunk.token),
            own.take(tokens, chunk_size).from(chunk.token),
            Panel{of_value_head(head) + layout.value_head - 2 * tokens, 2}.from(chunk.token)};
  }

  /// What a value head has besides, in a backward pass.
  KEEL_INLINE Shelf rest(Index head) const {
    return {of_value_head(head) + 2 * rule.sizes.tokens * chunk_size};
  }

  /// The chunk that begins at this token.
  KEEL_INLINE Chunk chunk_at(Index token) const {
    Place const place = rule.places[token];
    bool const is_last = place.after < chunk_size;
    return {token, 0, is_last ? place.after + 1 : Index{chunk_size}, place.before == 0, is_last};
  }

  /// Calls visit(Chunk const&) for those that begin in a span.
  template <class Visit>
  KEEL_INLINE void each_chunk(Index span, Visit const& visit) const {
    for (Index t = span * chunk_size; t < (span + 1) * chunk_size && t < rule.sizes.tokens;) {
      Place const place = rule.places[t];
      Index const left = chunk_size - place.before % chunk_size;
      if (left == chunk_size) visit(chunk_at(t));
      t += place.after < left ? place.after + 1 : left;
    }
  }

  /// The same for all chunks of the documents that begin in it, each in order or in reverse.
  template <class Visit>
  KEEL_INLINE void each_in_turn(Index span, bool reverse, Visit const& visit) const {
    each_chunk(span, [&](Chunk const& first) {
      if (!first.is_first) return;
      Index const later = rule.places[first.token].after / chunk_size;
      for (Index i = 0; i <= later; ++i)
        visit(chunk_at(first.token + (reverse ? later - i : i) * chunk_size));
    });
  }

 private:
  KEEL_INLINE Index strands_per_head() const {
    return (rule.v.width + strand_width - 1) / strand_width;
  }
  KEEL_INLINE float* of_key_head(Index value_head) const {
    return shared + (value_head / rule.sizes.group - first_head) * layout.key_head;
  }
  KEEL_INLINE float* of_value_head(Index head) const {
    return of_key_head(head) + head % rule.sizes.group * layout.value_head;
  }
};

/// One launch that fills Pass::prepared for all chunks.
void prepare_chunks(Launch const& launch, Pass const& pass);

void gradient(Launch const& launch);

}  // namespace keel::kernels::delta
