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

  static constexpr int shared_floats = Block::warps * columns;
  Index blocks() const { return groups * ceil_div(width, Index{columns}); }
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

  static constexpr int shared_floats = Block::workers;
  Index blocks() const { return ceil_div(width, Index{Row::workers}); }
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

template <class Groups>
struct RowSum {
  Groups groups;
  JoinGroups join;
};

#ifdef KOKKOS_ENABLE_CUDA

/// Two tasks of one shape, on alternate blocks, so that what both read comes from the cache once.
template <class First, class Second>
struct Alternately {
  First first;
  Second second;

  static constexpr int shared_floats = std::max(First::shared_floats, Second::shared_floats);
  Index blocks() const { return 2 * first.blocks(); }

  KEEL_INLINE void operator()(Block const& block) const {
    Block const own{block.index / 2, block.member, block.shared};
    block.index % 2 == 0 ? first(own) : second(own);
  }
};

template <class Task>
void run_blocks(Launch const& launch, char const* label, Task const& task) {
  for_each_block<Task::shared_floats>(launch, label, task.blocks(), task);
}

template <class Groups>
void run_sums(Launch const& launch, char const* label, RowSum<Groups> const& sum) {
  run_blocks(launch, label, sum.groups);
  run_blocks(launch, label, sum.join);
}

/// Two sums of one shape and dtype. A GPU needs scratch for both at once.
template <class First, class Second>
void run_sums(Launch const& launch, char const* label, RowSum<First> const& first,
              RowSum<Second> second) {
  Index const floats = first.groups.groups * first.groups.width;
  second.groups.parts = second.join.parts = first.groups.parts + floats;
  if (std::ssize(launch.scratch) < 2 * floats * 4)
    throw std::logic_error("a kernel was given too little scratch");
  run_blocks(launch, label, Alternately<First, Second>{first.groups, second.groups});
  run_blocks(launch, label, Alternately<JoinGroups, JoinGroups>{first.join, second.join});
}

#else

template <class... Groups>
void run_sums(Launch const& launch, char const* label, RowSum<Groups> const&... sums) {
  ((sums.groups.run(launch, label), sums.join.run(launch, label)), ...);
}

#endif

}  // namespace keel::kernels
