#include "ops/fused_attention.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/arithmetic.hpp"

namespace keel::fused {
namespace {

using Index = std::int64_t;

/// Staged sequences, and bands, are multiples of this many tokens. On Hopper, cuDNN's backward pass
/// can give NaN if the keys end half way through such a unit and no causal mask hides the rest.
constexpr Index token_unit = 128;
constexpr Index most_documents = 64;
constexpr Index most_staged_tokens = 16384;

constexpr char const* go_fast =
    "Set train.attention: fast, and give up bit-equal runs and Keel's dropout masks.";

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

KernelChoice slow(std::string because, std::string remedy) {
  return {portable, std::move(because), std::move(remedy)};
}

/// What cuDNN's front end refuses on this GPU, or in this version.
std::optional<KernelChoice> refusal(Problem const& p, Target const& target) {
  if (target.cudnn == 0) {
    return slow("this build has no cuDNN front end",
                "Give tools/build -Dcudnn_frontend=INCLUDE_FOLDER.");
  }
  auto const is_before = [&](int minor) { return target.cudnn < 90000 + 100 * minor; };
  if (is_before(12)) return slow("this cuDNN is older than 9.12", "Install a newer one.");
  bool const on_hopper = target.architecture / 10 == 9;
  bool const on_blackwell = target.architecture / 10 == 10;
  // For these the front end insists on the backward pass that repeats its bits, without dropout.
  bool const is_wide_on_blackwell =
      on_blackwell && p.head_dim == 256 && !is_before(23) && p.dropout == 0;
  if (p.head_dim > 128 && !on_hopper && !is_wide_on_blackwell) {
    return slow(fmt::format("its heads are {} wide, and cuDNN takes up to 128 on sm_{}", p.head_dim,
                            target.architecture),
                "Use a Hopper GPU.");
  }
  if (!on_blackwell || !p.repeatable) return std::nullopt;
  if (p.dropout > 0) return slow("on Blackwell cuDNN cannot repeat its bits with dropout", go_fast);
  if (!is_before(18)) return std::nullopt;
  return slow("on Blackwell cuDNN repeats its bits only from 9.18 on", "Install a newer one.");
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
  bool const has_awkward_keys =
      (takes_mask(p) && p.keys % 8 != 0) || (!p.causal && p.keys % token_unit == token_unit / 2);
  tile.staged =
      has_places || p.masked || needs_bands || has_awkward_keys || p.values_narrower_by > 0;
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

std::vector<Problem> by_length(Problem const& p) {
  std::vector<Problem> all;
  for (int i = 0; i < document_classes && document_class(i) < p.longest_document; ++i)
    all.emplace_back(p).longest_document = document_class(i);
  all.push_back(p);
  return all;
}

std::vector<Group> groups_of(Problem const& p, Index sequences, std::span<Index const> longer,
                             Budget const& budget) {
  auto const problems = by_length(p);
  std::vector<Group> groups;
  auto length = problems.size() - 1;
  for (Index first = 0; first < sequences; first += groups.back().tiling.sequences) {
    while (length > 0 && !longer.empty() && longer[length - 1] <= first) --length;
    groups.push_back({first, problems[length], tiling_of(problems[length], budget)});
  }
  return groups;
}

Index launch_count(Problem const& p) {
  bool const has_places = p.longest_document > 0;
  auto const tile = tiling_of(p);
  auto const sequences = has_places ? ceil_div(p.batch * p.keys, p.longest_document) : p.batch;
  auto const count = [](std::initializer_list<bool> launched) {
    return std::ranges::count(launched, true);
  };
  bool const takes_seed = p.dropout > 0 && !p.repeatable;
  auto const of_band = 1 + count({tile.staged || p.backward || takes_seed, takes_mask(p),
                                  p.backward && tile.has_bands()});
  auto const of_tile =
      tile.queries / tile.band * of_band + count({tile.staged, p.stripes > 1, tile.staged});
  return count({has_places, p.masked, has_places || (p.masked && p.backward)}) +
         ceil_div(sequences, tile.sequences) * (p.kv_heads / tile.kv_heads) * p.stripes * of_tile;
}

Index scratch_bytes(Problem const& p) {
  Index most = 0;
  for (auto const& part : by_length(p))
    most = std::max(most, ScratchLayout(part, tiling_of(part)).bytes);
  return most;
}

KernelChoice choose(Problem const& p, Target const& target) {
  if (p.dtype == DType::f32)
    return slow("cuDNN has no fp32 attention", "Set train.precision: bf16.");
  if (p.head_dim % 8 != 0 || p.head_dim > 256) {
    return slow(fmt::format("its heads are {} wide", p.head_dim),
                "Use a multiple of 8, up to 256 on Hopper and 128 elsewhere.");
  }
  if (p.values_narrower_by % 8 != 0) {
    return slow(fmt::format("its values are {} wide", p.head_dim - p.values_narrower_by),
                "Use a multiple of 8.");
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
  // Kernels that mask before they scale would give NaN.
  if (!(p.scale > 0)) return slow("its scale is not positive", "Use a positive one.");
  if (auto refused = refusal(p, target)) return *refused;
  if (!p.repeatable) return {fast};
  bool const bands_line_up = p.causal ? p.dropout == 0 : !p.windowed;
  if (!bands_line_up && tiling_of(p).has_bands()) {
    return slow(fmt::format("at this length cuDNN cannot repeat its bits with {}",
                            p.causal ? "dropout" : "a two-sided window"),
                go_fast);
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
  starts = take(p.longest_document > 0, 4 * (2 * p.batch * p.queries + 1));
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
