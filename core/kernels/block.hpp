#pragma once

#include <keel/kernel.hpp>

namespace keel::kernels {

#ifdef KOKKOS_ENABLE_CUDA

/// The warps of one block on a GPU, with `shared` memory between them.
struct Block {
  static constexpr int warps = 8;
  static constexpr int workers = warps * Row::workers;
  Index index;
  Row::Member const& member;
  float* shared;

  KEEL_INLINE int warp() const { return member.team_rank(); }
  KEEL_INLINE void barrier() const { member.team_barrier(); }

  KEEL_INLINE int lane() const {
    int own = 0;
    Kokkos::parallel_for(Kokkos::ThreadVectorRange(member, int{Row::workers}),
                         [&](int number) { own = number; });
    return own;
  }

  template <class Body>
  KEEL_INLINE void each(Index width, Body const& body) const {
    for (Index j = warp() * Row::workers + lane(); j < width; j += workers) body(j);
  }

  template <class Body>
  KEEL_INLINE void once(Body const& body) const {
    if (warp() == 0) Row{index, member}.once(body);
  }

  /// These two hand all threads the same result, and need a float of shared memory for each warp.
  KEEL_INLINE float sum_of(float mine) const {
    return across_warps(Row{index, member}.sum(Row::workers, [&](Index) { return mine; }),
                        [](float a, float b) { return a + b; });
  }
  KEEL_INLINE float max_of(float mine) const {
    return across_warps(Row{index, member}.max(Row::workers, [&](Index) { return mine; }),
                        [](float a, float b) { return fmaxf(a, b); });
  }

 private:
  template <class Join>
  KEEL_INLINE float across_warps(float of_warp, Join const& join) const {
    Row{index, member}.once([&] { shared[warp()] = of_warp; });
    barrier();
    float result = shared[0];
    for (int other = 1; other < warps; ++other) result = join(result, shared[other]);
    barrier();  // before the next reduction overwrites them
    return result;
  }
};

template <int Floats, class Body>
struct BlockTask {
  static constexpr std::size_t shared_bytes = Floats * sizeof(float);
  Body body;

  KEEL_INLINE void operator()(Row::Member const& member) const {
    auto* const shared = static_cast<float*>(member.team_shmem().get_shmem(Floats * sizeof(float)));
    body(Block{member.league_rank(), member, shared});
  }
};

/// Calls body(Block const&) in each thread of `blocks` blocks, each with so many shared floats.
template <int Floats, class Body>
void for_each_block(Launch const& launch, char const* label, Index blocks, Body const& body) {
  using Task = BlockTask<Floats, Body>;
  detail::for_each_team(launch, label, {blocks, Block::warps, Row::workers, Task::shared_bytes},
                        Task{body});
}

using LongRow = Block;

#else

using LongRow = Row;

#endif

/// for_each_row, for a few rows of many thousand elements.
template <class Body>
void for_each_long_row(Launch const& launch, char const* label, Index rows,
                       [[maybe_unused]] Index width, Body const& body) {
#ifdef KOKKOS_ENABLE_CUDA
  for_each_block<Block::warps>(launch, label, rows, body);
#else
  for_each_row(launch, label, rows, width, body);
#endif
}

}  // namespace keel::kernels
