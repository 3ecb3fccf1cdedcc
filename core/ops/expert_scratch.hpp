#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/scratch.hpp"

namespace keel::scratch {

/// Where grouped_linear and its gradients keep what, in bytes. None of it depends on the routing:
/// there are always `tokens` × `active` choices, and an expert takes its own a band at a time.
struct ExpertScratch {
  static constexpr std::int64_t block = 512;  // choices that one worker counts
  static constexpr std::int64_t most_rows = 4096;

  struct Sizes {
    std::int64_t tokens, active, experts;
    std::int64_t read, written;  // features of a row
    bool needs_sums;             // 16-bit rows are added up for each token
  };

  explicit ExpertScratch(Sizes const& sizes)
      : blocks(ceil_div(sizes.tokens * sizes.active, block)),
        band(std::clamp<std::int64_t>(sizes.tokens, 1, most_rows)),
        counts(words(sizes.tokens * sizes.active)),
        totals(counts + words(sizes.experts * blocks)),
        read_rows(totals + words(sizes.experts)),
        written_rows(read_rows + words(band * sizes.read)),
        sums(written_rows + words(band * sizes.written)),
        product(sums + words(sizes.needs_sums ? sizes.tokens * sizes.written : 0)) {}

  static std::int64_t words(std::int64_t count) { return round_up(4 * count, 256); }

  std::int64_t blocks, band;
  // The choices come first, in the order of their experts. The rest is the product's own.
  std::int64_t counts, totals, read_rows, written_rows, sums, product;
};

}  // namespace keel::scratch
