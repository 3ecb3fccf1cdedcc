#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/scratch.hpp"

namespace keel::scratch {

/// How grouped_linear and its gradients cut up their work, and where they keep what, in bytes. None
/// of it depends on the routing, and none of it shrinks as the tokens grow.
///
/// The choices are sorted by expert, into rows that go through the products a pass at a time.
/// Either a pass is one product for one expert, or each expert's rows are padded to whole tiles,
/// and a pass is a batch of products for many.
struct ExpertScratch {
  static constexpr std::int64_t least_tile = 8;
  static constexpr std::int64_t most_rows = 4096;  // of one expert's pass, and of a tile
  static constexpr std::int64_t most_tiled_bytes = 512 << 20;
  /// A weight's gradient takes an expert's tiles in runs of 1, 2, 4 and so on.
  static constexpr int run_lengths = 24;

  struct Sizes {
    std::int64_t tokens, active, experts;
    std::int64_t read, written;  // features of a row
    DType dtype;
    bool by_token;    // the rows that are written are added up for each token
    bool of_weights;  // it is the weight's gradient, which reads both kinds of row
    Target::Kind target;
    bool is_encoded = false;  // the weights are, and are decoded one expert at a time

    /// A few large experts keep a GPU busy one at a time, and then need no padding.
    bool suits_tiles() const {
      bool const are_few_and_large = experts <= 8 && read * written >= 1 << 23;
      return target == Target::Kind::cuda && (read | written) % 8 == 0 && !are_few_and_large &&
             !is_encoded;
    }
  };

  ExpertScratch(Sizes const& sizes, bool tiled) {
    auto const choices = sizes.tokens * sizes.active;
    auto const element = size_of(sizes.dtype);
    auto const written_element = sizes.of_weights ? element : 4;
    auto const quarter_load = ceil_div(choices, 4 * sizes.experts);
    if (tiled) {
      tile = std::clamp(round_up(quarter_load, quarter_load > 64 ? 64 : least_tile), least_tile,
                        sizes.of_weights ? most_rows : 256);
    }
    auto const all_room = std::min(choices * tile, choices + sizes.experts * tile);
    auto const fitting =
        most_tiled_bytes / (sizes.read * element + sizes.written * written_element + 1);
    auto const pass_room = tiled ? std::min(all_room, std::max(fitting, most_rows))
                                 : std::clamp<std::int64_t>(sizes.tokens, 1, most_rows);
    rows = all_room / tile * tile;
    pass = std::max(pass_room / tile * tile, tile);
    groups = std::clamp<std::int64_t>(choices / 512, 1, 32);
    table_size = tiled ? std::max(pass_room / least_tile, sizes.experts * run_lengths) : 0;

    auto const take = [&](std::int64_t bytes) {
      auto const start = product;
      product += round_up(bytes, 256);
      return start;
    };
    slot_of_row = take(4 * all_room);
    row_of_slot = take(4 * choices);
    starts = take(4 * (sizes.experts + 1));
    totals = take(4 * sizes.experts * groups);
    counts = take(4 * sizes.experts * groups * (sizes.target == Target::Kind::cuda ? 32 : 1));
    tables = take(3 * 8 * table_size);
    read_rows = take(std::max(pass_room, tile) * sizes.read * element);
    written_rows = take(std::max(pass_room, tile) * sizes.written * written_element);
    sums = take(sizes.by_token && element < 4 ? 4 * sizes.tokens * sizes.written : 0);
  }

  std::int64_t tile = 1;
  std::int64_t rows, pass;  // at most, in all and at a time
  std::int64_t groups;      // of choices, which are counted apart
  std::int64_t table_size;
  std::int64_t slot_of_row, row_of_slot, starts, totals, counts, tables;
  std::int64_t read_rows, written_rows, sums;
  std::int64_t product = 0;  // the rest is the products' own
};

}  // namespace keel::scratch
