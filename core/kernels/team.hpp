#pragma once

#include <algorithm>

#include "kernels/block.hpp"
#ifndef KOKKOS_ENABLE_CUDA
#include "kernels/cpu/threads.hpp"
#include "kernels/cpu/tiles.hpp"
#endif

// For kernels that chain many small matrix products, whose sizes only the device knows. A team is
// a block on a GPU, and one thread on the host.

/// A function that teams call. The host has one copy of it, so all callers get the same bits.
#ifdef KOKKOS_ENABLE_CUDA
#define KEEL_TEAM_STEP KEEL_INLINE
#else
#define KEEL_TEAM_STEP __attribute__((noinline, flatten)) inline
#endif

namespace keel::kernels {

/// A row-major matrix of floats, or for a product's operand the transpose of one.
struct Panel {
  float* data;
  Index stride;
  bool transposed = false;

  KEEL_INLINE float* operator[](Index row) const { return data + row * stride; }
  KEEL_INLINE Panel from(Index row, Index column = 0) const {
    return {data + row * stride + column, stride};
  }
  KEEL_INLINE Panel transpose() const { return {data, stride, true}; }
};

/// Hands out a stretch of floats from its start.
struct Shelf {
  float* next;

  KEEL_INLINE Panel take(Index rows, Index columns) {
    next += rows * columns;
    return {next - rows * columns, columns};
  }
};

/// c[m, n] = a[m, k] · b[k, n], or += with `add`. An element's bits depend on its own terms alone,
/// and terms of zero after the last change none.
struct SmallProduct {
  Index m, n, k;
  Panel a, b, c;
  bool add = false;
};

/// Memory of their own for `count` teams. Each room begins with `packing` floats for the largest
/// right operand of a product, with its rows padded to multiples of 32.
struct Rooms {
  float* data;
  Index count, floats, packing;
};

#ifdef KOKKOS_ENABLE_CUDA

struct Team {
  static constexpr int side = Row::workers;  // of a product's tiles in shared memory
  static constexpr int shared_floats = 2 * side * (side + 1);
  Block const& block;
  float* room;

  template <class Body>
  KEEL_INLINE void rows(Index first, Index last, Body const& body) const {
    for (Index i = first + block.warp(); i < last; i += Block::warps) body(Row{i, block.member});
    barrier();
  }

  template <class Body>
  KEEL_INLINE void each(Index width, Body const& body) const {
    block.each(width, body);
  }

  KEEL_INLINE void barrier() const { block.barrier(); }

  KEEL_INLINE void multiply(SmallProduct const& product) const {
    constexpr int own_rows = side / Block::warps;
    Panel const left{block.shared, side + 1};
    Panel const right = left.from(side);
    int const lane = block.lane();
    Index const first = Index{block.warp()} * own_rows;
    for (Index i = 0; i < product.m; i += side) {
      for (Index j = 0; j < product.n; j += side) {
        float sums[own_rows] = {};
        for (Index p = 0; p < product.k; p += side) {
          stage(product.a, i, p, product.m, product.k, left);
          stage(product.b, p, j, product.k, product.n, right);
          barrier();
          for (int step = 0; step < side; ++step) {
            KEEL_UNROLL
            for (int r = 0; r < own_rows; ++r) sums[r] += left[first + r][step] * right[step][lane];
          }
          barrier();
        }
        KEEL_UNROLL
        for (int r = 0; r < own_rows; ++r) {
          if (i + first + r >= product.m || j + lane >= product.n) continue;
          float& result = product.c[i + first + r][j + lane];
          result = product.add ? result + sums[r] : sums[r];
        }
      }
    }
    barrier();
  }

 private:
  /// Copies the tile that begins at (top, left), with zeros beyond the operand's edges.
  KEEL_INLINE void stage(Panel const& operand, Index top, Index left, Index height, Index width,
                         Panel const& tile) const {
    block.each(Index{side} * side, [&](Index at) {
      Index const down = operand.transposed ? at % side : at / side;
      Index const across = operand.transposed ? at / side : at % side;
      Index const i = top + down;
      Index const j = left + across;
      bool const inside = i < height && j < width;
      tile[down][across] = !inside ? 0.0F : operand.transposed ? operand[j][i] : operand[i][j];
    });
  }
};

/// Neighbouring blocks take the same span, since most spans may have no work.
template <class Body>
struct TeamTurns {
  Body body;
  Rooms rooms;
  Index spans, strands;

  KEEL_INLINE void operator()(Block const& block) const {
    Team const team{block, rooms.data + block.index * rooms.floats + rooms.packing};
    for (Index item = block.index; item < spans * strands; item += rooms.count)
      body(team, item / strands, item % strands);
  }
};

#else

struct Team {
  float* room;
  float* packed;

  /// Calls body(Row const&) for rows [first, last). The whole team then sees what they wrote.
  template <class Body>
  KEEL_INLINE void rows(Index first, Index last, Body const& body) const {
    for (Index i = first; i < last; ++i) body(Row{i});
  }

  /// Calls body(j) for each j in [0, width). Until a barrier, only later calls for the same j see
  /// what it wrote.
  template <class Body>
  KEEL_INLINE void each(Index width, Body const& body) const {
    Row{0}.each(width, body);
  }

  KEEL_INLINE void barrier() const {}

  /// The whole team then sees the result.
  void multiply(SmallProduct const& product) const {
    auto const& [m, n, k, a, b, c, add] = product;
    auto const right =
        b.transposed || n % cpu::tile_columns != 0
            ? cpu::pack_right({b.data, DType::f32, b.stride}, b.transposed, k, n, packed)
            : cpu::Right::rows(b.data, b.stride);
    cpu::multiply(m, n, k, (a.transposed ? cpu::Left::columns : cpu::Left::rows)(a.data, a.stride),
                  right,
                  add ? cpu::Result::added_to(c.data, c.stride) : cpu::Result{c.data, c.stride});
  }
};

#endif

/// Calls body(Team const&, span, strand) once for each pair. Strands are about equal work, and
/// spans need not be.
template <class Body>
void for_each_in_teams(Launch const& launch, char const* label, Rooms const& rooms, Index spans,
                       Index strands, Body const& body) {
  Index const items = spans * strands;
  if (items == 0) return;
#ifdef KOKKOS_ENABLE_CUDA
  for_each_block<Team::shared_floats>(launch, label, std::min(items, rooms.count),
                                      TeamTurns<Body>{body, rooms, spans, strands});
#else
  std::span const all(rooms.data, static_cast<std::size_t>(rooms.count * rooms.floats));
  cpu::Workers(launch, std::as_writable_bytes(all), rooms.floats, items)
      .run(label, {items}, [&](Index first, Index last, cpu::Worker& worker) {
        for (Index item = first; item < last; ++item)
          body(Team{worker.scratch + rooms.packing, worker.scratch}, item % spans, item / spans);
      });
#endif
}

}  // namespace keel::kernels
