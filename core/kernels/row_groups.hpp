#pragma once

#include <keel/elements.hpp>

#include "kernels/block.hpp"
#include "kernels/tiles.hpp"

// Sums of columns, first over groups of rows and then over the groups.
namespace keel::kernels {

/// What `sum_rows` adds up, and where the groups' sums go.
template <class Term, class... T>
struct RowGroups {
  Term term;
  detail::OperandList<T const*...> operands;
  Index rows, width, groups;
  float* parts;

  KEEL_INLINE Index first_row(Index group) const { return rows * group / groups; }

#ifdef KOKKOS_ENABLE_CUDA
  static constexpr int pack_size = detail::pack_size<T const*...>;
  static constexpr int columns = pack_size * Row::workers;  // of a block

  /// A lane keeps the sums of its columns in registers, and the warps take the rows in turn.
  KEEL_INLINE void operator()(Block const& block) const {
    Index const tiles = (width + columns - 1) / columns;
    Index const group = block.index / tiles;
    Index const first = block.index % tiles * columns;
    int const lane = block.lane();
    Index const pack = first / pack_size + lane;
    Index const end = pack * pack_size < width ? first_row(group + 1) : 0;
    float sums[pack_size] = {};
    for (Index r = first_row(group) + block.warp(); r < end; r += Block::warps) {
      auto const add = [&](int k, bool, Index j, T... values) { sums[k] += term(r, j, values...); };
      operands.apply([&](T const*... each) {
        detail::visit_pack<pack_size>(pack, width, add, (each + r * width)...);
      });
    }
    for (int k = 0; k < pack_size; ++k)
      block.shared[block.warp() * columns + lane * pack_size + k] = sums[k];
    block.barrier();
    block.each(width - first < columns ? width - first : Index{columns}, [&](Index j) {
      float sum = 0;
      for (int warp = 0; warp < Block::warps; ++warp) sum += block.shared[warp * columns + j];
      parts[group * width + first + j] = sum;
    });
  }

  void run(Launch const& launch, char const* label) const {
    for_each_block<Block::warps * columns>(launch, label, groups * ceil_div(width, Index{columns}),
                                           *this);
  }
#else
  Tiles tiles{width};

  KEEL_INLINE void operator()(Row const& row) const {
    Index const group = tiles.row(row.index);
    Index const first = tiles.first(row.index);
    Index const length = tiles.length(row.index);
    float* const part = parts + group * width + first;
    row.each(length, [&](Index j) { part[j] = 0; });
    for (Index r = first_row(group), end = first_row(group + 1); r < end; ++r) {
      operands.apply([&](T const*... each) {
        row.each(length,
                 [&](Index j) { part[j] += term(r, first + j, each[r * width + first + j]...); });
      });
    }
  }

  void run(Launch const& launch, char const* label) const {
    for_each_row(launch, label, groups * tiles.per_row,
                 rows / groups * std::min(width, Tiles::size), *this);
  }
#endif
};

struct JoinGroups {
  float* parts;
  Index width, groups;
  float* totals;
  bool accumulate;

#ifdef KOKKOS_ENABLE_CUDA
  KEEL_INLINE void operator()(Block const& block) const {
    int const lane = block.lane();
    Index const j = block.index * Row::workers + lane;
    float sum = 0;
    for (Index group = block.warp(); j < width && group < groups; group += Block::warps)
      sum += parts[group * width + j];
    block.shared[block.warp() * Row::workers + lane] = sum;
    block.barrier();
    if (block.warp() > 0 || j >= width) return;
    for (int warp = 1; warp < Block::warps; ++warp) sum += block.shared[warp * Row::workers + lane];
    totals[j] = accumulate ? totals[j] + sum : sum;
  }

  void run(Launch const& launch, char const* label) const {
    for_each_block<Block::workers>(launch, label, ceil_div(width, Index{Row::workers}), *this);
  }
#else
  Tiles tiles{width};

  KEEL_INLINE void operator()(Row const& row) const {
    Index const length = tiles.length(row.index);
    float* const part = parts + tiles.first(row.index);
    float* const total = totals + tiles.first(row.index);
    for (Index group = 1; group < groups; ++group) {
      row.each(length, [&](Index j) { part[j] += part[group * width + j]; });
    }
    row.each(length, [&](Index j) { total[j] = accumulate ? total[j] + part[j] : part[j]; });
  }

  void run(Launch const& launch, char const* label) const {
    for_each_row(launch, label, tiles.per_row, groups * std::min(width, Tiles::size) / 4, *this);
  }
#endif
};

}  // namespace keel::kernels
