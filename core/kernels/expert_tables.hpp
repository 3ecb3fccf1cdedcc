#pragma once

#include "kernels/expert_order.hpp"

namespace keel::kernels {

/// Some consecutive rows of an ExpertOrder.
struct Pass {
  Index first, rows;

  KEEL_INLINE Index end() const { return first + rows; }
  /// How many of the rows before this one it has.
  KEEL_INLINE Index before(Index row) const {
    return row < first ? 0 : row < end() ? row - first : rows;
  }
};

/// The addresses of one operand in a batch of products. The device writes them, so that the host
/// need not know which tile is whose.
struct OperandTable {
  void** entries = nullptr;
  void* first = nullptr;
  Index step = 0;  // bytes from one row, or one expert's matrix, to the next

  KEEL_INLINE void set(Index entry, Index index) const {
    entries[entry] = static_cast<char*>(first) + index * step;
  }
};

/// Those of a pass in tiles: of the rows that it reads, of its other rows, and of the weights.
struct ExpertTables {
  Index writers = 0;  // how many calls of `write` fill them
  Index tile = 1;
  bool by_runs = false;
  OperandTable read = {}, written = {}, weights = {};

  KEEL_INLINE void write(Index writer, ExpertOrder const& order, Pass const& pass) const {
    by_runs ? write_runs(writer, order, pass) : write_tile(writer, order, pass);
  }

  /// Each bit of this is a run of so many tiles.
  KEEL_INLINE Index tiles_of(Index expert, std::int32_t const* starts, Pass const& pass) const {
    return (pass.before(starts[expert + 1]) - pass.before(starts[expert])) / tile;
  }

  /// How many of the first experts have a run of 2 ^ `power` tiles. Those runs are one batch, whose
  /// entries begin at `power` times the number of experts.
  KEEL_INLINE Index runs(int power, Index experts, std::int32_t const* starts,
                         Pass const& pass) const {
    Index found = 0;
    for (Index expert = 0; expert < experts; ++expert)
      found += tiles_of(expert, starts, pass) >> power & 1;
    return found;
  }

 private:
  KEEL_INLINE void set(Index entry, Index row, Index expert) const {
    read.set(entry, row);
    written.set(entry, row);
    weights.set(entry, expert);
  }

  /// The last expert gets the tiles that nobody needs.
  KEEL_INLINE void write_tile(Index index, ExpertOrder const& order, Pass const& pass) const {
    Index const row = index * tile;
    Index expert = 0;
    while (expert + 1 < order.experts && order.starts[expert + 1] <= pass.first + row) ++expert;
    set(index, row, expert);
  }

  KEEL_INLINE void write_runs(Index expert, ExpertOrder const& order, Pass const& pass) const {
    Index const tiles = tiles_of(expert, order.starts, pass);
    Index row = pass.before(order.starts[expert]);
    for (int power = 0; tiles >> power > 0; ++power) {
      if ((tiles >> power & 1) == 0) continue;
      set(power * order.experts + runs(power, expert, order.starts, pass), row, expert);
      row += tile << power;
    }
  }
};

}  // namespace keel::kernels
