#pragma once

#include <keel/codes.hpp>
#include <keel/kernel.hpp>

// The part of <keel/update_rule.hpp> that keeps slots in blocks of bytes.
namespace keel::detail {

constexpr int state_block = 256;

/// A Row of one host thread. A CUDA build needs it for state that is offloaded.
struct OneWorker {
  static constexpr int workers = 1;
  Index index;

  template <class Body>
  KEEL_INLINE void each(Index, Body const& body) const {
    body(0);
  }
  template <class Term>
  KEEL_INLINE float max(Index, Term const& term) const {
    return term(0);
  }
  template <class Body>
  KEEL_INLINE void once(Body const& body) const {
    body();
  }
};

template <class Body>
struct HostBlockTask {
  Body body;

  __attribute__((noinline, flatten)) void operator()(Index block) const {
    Body const local = body;
    local(OneWorker{block});
  }
};

/// Calls body(workers) for each block of `total` elements.
template <class Body>
void for_each_block(Launch const& launch, char const* label, Index total, Body const& body) {
  Index const blocks = (total + state_block - 1) / state_block;
#ifdef KOKKOS_ENABLE_CUDA
  if (!launch.on_host) return for_each_row(launch, label, blocks, state_block, body);
#endif
  run_on_host(host_space(launch), label, blocks, total, HostBlockTask<Body>{body});
}

/// Of a block of `length` elements, a worker has those at k × workers + its number. Calls body(k)
/// for each; if `Apart`, no call may depend on another.
template <int Workers, bool Apart = true, class Body>
KEEL_INLINE void for_own_elements(int length, Index worker, Body const& body) {
  int const mine = (length - static_cast<int>(worker) + Workers - 1) / Workers;
#ifdef __CUDA_ARCH__
  // Only under constant indices do a block's values stay in registers.
#pragma unroll
  for (int k = 0; k < state_block / Workers; ++k) {
    if (k < mine) body(k);
  }
#else
  if constexpr (Apart) {
    KEEL_SIMD
    for (Index k = 0; k < mine; ++k) body(k);
  } else {
    for (Index k = 0; k < mine; ++k) body(k);
  }
#endif
}

/// One worker's elements of a slot's block, decoded for as long as they are updated.
template <Encoding Kind, class Storage, int Workers>
struct OpenBlock {
  static_assert(Kind != Encoding::nf4 && std::is_same_v<Storage, float>);
  using Block = ByteBlock<Kind>;

  template <class Team>
  KEEL_INLINE OpenBlock(Team const& team, void* slot, int elements)
      : block(static_cast<Block*>(slot) + team.index), length(elements) {
    team.each(Workers, [&](Index worker) {
      float const scale = block->scale;
      std::uint8_t const* const codes = block->codes + worker;
      for_own_elements<Workers>(length, worker, [&](Index k) {
        values[k] = Block::value_of(codes[k * Workers]) * scale;
      });
    });
  }

  KEEL_INLINE float& at(Index k, Index) { return values[k]; }

  template <class Team>
  KEEL_INLINE void close(Team const& team) const {
    float const scale = team.max(Workers, [&](Index worker) {
      std::int32_t largest = 0;
      for_own_elements<Workers, false>(length, worker, [&](Index k) {
        largest = magnitude_bits(values[k]) > largest ? magnitude_bits(values[k]) : largest;
      });
      return float_from_bits(largest);
    });
    team.once([&] { block->scale = scale; });
    team.each(Workers, [&](Index worker) {
      float const reciprocal = reciprocal_of(scale);
      std::uint8_t* const codes = block->codes + worker;
      for_own_elements<Workers>(length, worker, [&](Index k) {
        codes[k * Workers] = Block::code_for(values[k] * reciprocal);
      });
    });
  }

  Block* block;
  int length;
  float values[state_block / Workers];
};

template <class Storage, int Workers>
struct OpenBlock<Encoding::plain, Storage, Workers> {
  template <class Team>
  KEEL_INLINE OpenBlock(Team const&, void* slot, int) : elements(static_cast<Storage*>(slot)) {}

  KEEL_INLINE Storage& at(Index, Index i) { return elements[i]; }
  template <class Team>
  KEEL_INLINE void close(Team const&) const {}

  Storage* elements;
};

}  // namespace keel::detail
