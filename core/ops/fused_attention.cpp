#include "ops/fused_attention.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/arithmetic.hpp"

namespace keel::fused {
namespace {

using Index = std::int64_t;

/// Staged sequences, and bands, are multiples of this many tokens.
constexpr Index token_unit = 64;
constexpr Index most_documents = 64;
constexpr Index most_staged_tokens = 16384;

bool takes_mask(Problem const& p) { return p.repeatable && p.dropout > 0; }
bool stores_scores(Problem const& p) { return p.repeatable && p.backward; }

/// cuDNN rounds the scores up to its own tiles.
Index score_count(Index queries, Index keys) {
  return round_up(queries, 128) * round_up(keys, 128);
}

/// Tiles of one size need one graph.
Index largest_divisor(Index whole, Index most) {
  auto divisor = std::clamp<Index>(most, 1, std::max<Index>(whole, 1));
  while (whole % divisor != 0) --divisor;
  return divisor;
}

}  // namespace

Tiling tiling_of(Problem const& p, Budget const& budget) {
  bool const has_places = p.longest_document > 0;
  Index const group = p.heads / p.kv_heads;
  Index const score_size = (takes_mask(p) ? 2 : 0) + (stores_scores(p) ? 2 : 0);
  Index const longest = ceil_div(p.longest_document, p.stripes);
  Tiling tile{.queries = has_places ? longest : p.queries, .keys = has_places ? longest : p.keys};
  auto const scores = score_size * group * score_count(tile.queries, tile.keys);
  bool const needs_bands = scores > budget.score_bytes;
  tile.staged = has_places || p.masked || needs_bands || (takes_mask(p) && p.keys % 8 != 0);
  if (tile.staged) {
    tile.queries = round_up(tile.queries, token_unit);
    tile.keys = round_up(tile.keys, token_unit);
  }
  tile.band = tile.queries;
  if (needs_bands) {
    Index const fitting = budget.score_bytes / (score_size * group * round_up(tile.keys, 128));
    Index const bands =
        ceil_div(tile.queries, std::max(fitting / token_unit, Index{1}) * token_unit);
    tile.band = round_up(ceil_div(tile.queries, bands), token_unit);
    tile.queries = round_up(tile.queries, tile.band);
  }

  // How many key heads fit, each with its query heads. Staging is counted as for backward, so that
  // cuDNN's own dropout has the same tiles, and so the same masks, in both directions.
  Index fitting = has_places ? most_documents * p.kv_heads : p.batch * p.kv_heads;
  if (scores > 0) fitting = std::min(fitting, budget.score_bytes / scores);
  if (tile.staged) {
    auto const staged = 4 * (group * tile.queries + tile.keys) * p.head_dim * size_of(p.dtype);
    fitting = std::min(fitting, budget.staged_bytes / staged);
  }
  tile.kv_heads = largest_divisor(p.kv_heads, fitting);
  tile.heads = tile.kv_heads * group;
  Index const sequences = std::max<Index>(fitting / p.kv_heads, 1);
  tile.sequences = has_places ? std::min(sequences, ceil_div(most_staged_tokens, tile.queries))
                              : largest_divisor(p.batch, sequences);
  return tile;
}

KernelChoice choose(Problem const& p) {
  auto const slow = [](std::string because, std::string remedy) {
    return KernelChoice{portable, std::move(because), std::move(remedy)};
  };
  if (p.dtype == DType::f32)
    return slow("cuDNN has no fp32 attention", "Set train.precision: bf16.");
  if (p.head_dim % 8 != 0 || p.head_dim > 256) {
    return slow(fmt::format("its heads are {} wide", p.head_dim),
                "Use a multiple of 8, up to 256 on Hopper and 128 elsewhere.");
  }
  bool const stripes_stand_alone =
      p.queries * p.stripes == p.keys && !p.masked && p.dropout == 0 && (p.causal || !p.windowed);
  if (p.stripes > 1 && !stripes_stand_alone) {
    return slow("cuDNN takes dealt tokens only without dropout, a key mask or a two-sided window",
                "Split long rows with parallel.tensor instead.");
  }
  if (p.cached) return slow("cuDNN cannot read Keel's cache of keys", "Keep prompts short.");
  if (p.masked && (p.causal || p.windowed)) {
    return slow("cuDNN cannot combine a key mask with `causal` or `window`",
                "Leave out the mask: no causal query sees the padding after it.");
  }
  // These leave nothing for tensor cores to do.
  if (p.batch * p.heads == 0 || p.queries <= 1 || p.keys <= 1 || p.dropout == 1) return {portable};
  if (!p.repeatable) return {fast};
  bool const bands_line_up = p.causal ? p.dropout == 0 : !p.windowed;
  if (!bands_line_up && tiling_of(p).has_bands()) {
    return slow(fmt::format("at this length cuDNN cannot repeat its bits with {}",
                            p.causal ? "dropout" : "a two-sided window"),
                "Set train.attention: fast, and give up bit-equal runs and Keel's dropout masks.");
  }
  return {exact};
}

ScratchLayout::ScratchLayout(Problem const& p, Tiling const& tile) {
  Index used = 0;
  auto const take = [&](bool needed, Index size) {
    return std::exchange(used, used + (needed ? round_up(size, 256) : 0));
  };
  Index const all_heads = tile.sequences * tile.heads;
  Index const query_elements = all_heads * tile.queries * p.head_dim;
  Index const key_elements = tile.sequences * tile.kv_heads * tile.keys * p.head_dim;
  starts = take(p.longest_document > 0, 4 * (p.batch * p.queries + 1));
  visible = take(p.masked, 4 * p.batch * (p.longest_document > 0 ? p.queries : 1));
  order = take(p.masked, 4 * p.batch * p.keys);
  query_lengths = take(true, 4 * tile.sequences);
  key_lengths = take(true, 4 * tile.sequences);
  seed = take(true, 32);
  log_sum = take(true, 4 * all_heads * tile.queries);
  kept = take(takes_mask(p), 2 * all_heads * tile.band * tile.keys);
  key_sums = take(p.backward && tile.has_bands(), 2 * 4 * key_elements);
  query_sums = take(p.stripes > 1, 4 * query_elements);
  constexpr std::array has_keys = {false, true, true, false, false, false, true, true};
  for (std::size_t name = 0; name < (p.backward ? staged.size() : 4); ++name)
    staged[name] = take(tile.staged, 2 * (has_keys[name] ? key_elements : query_elements));

  // cuDNN keeps a float for each query, and sums the gradients of queries and shared keys apart.
  Index const of_queries = 4 * all_heads * round_up(tile.band, 128) * (1 + p.head_dim);
  Index const shared_keys =
      p.heads == p.kv_heads ? 0 : 2 * 4 * all_heads * round_up(tile.keys, 128) * p.head_dim;
  Index const scores = stores_scores(p) ? 2 * all_heads * score_count(tile.band, tile.keys) : 0;
  workspace = take(true, (1 << 20) + (p.backward ? of_queries + shared_keys + scores : 0));
  bytes = used;
}

}  // namespace keel::fused
