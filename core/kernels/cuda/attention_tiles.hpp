#pragma once

#include "kernels/attention.hpp"
#include "kernels/cuda/attention_library.hpp"
#include "ops/fused_attention.hpp"

/// Keel's own kernels around cuDNN's attention. ops/fused_attention.hpp has the terms.
namespace keel::cuda {

/// Tokens are counted over all rows.
struct Sequence {
  std::int64_t first_query = 0, queries = 0;
  std::int64_t first_key = 0, stored_keys = 0;
  std::int64_t keys = 0;     // that the mask leaves
  std::int64_t skipped = 0;  // the document's queries before these, which see none of the keys
};

/// One tile of a problem, with the scratch for it.
struct AttentionTile {
  AttentionTile(Attention const& whole, fused::Tiling const& sizes,
                fused::ScratchLayout const& layout, std::byte* scratch, bool is_backward);

  Attention problem;
  fused::Tiling tiling;
  bool backward;
  std::int64_t first_sequence = 0, first_kv_head = 0, first_query = 0;
  std::int64_t own_stripe, stripe;  // of the queries, and of the keys

  std::int32_t* starts;   // the number of documents, then each one's first token, by falling class
  std::int32_t* visible;  // Sequence::keys, if there is a mask
  std::int32_t* order;    // from each first_key on, the sequence's tokens that the mask leaves
  std::int32_t* query_lengths;
  std::int32_t* key_lengths;
  std::int64_t* seed;
  float* log_sum;
  void* kept;
  float* key_sums;    // d_k, then d_v, over the bands so far
  float* query_sums;  // out or d_q, over the stripes so far
  HeadsRef stored[FusedOperand::log_sum];
  std::uint16_t* staged[FusedOperand::log_sum];

  KEEL_INLINE std::int64_t first_head() const {
    return first_kv_head * (problem.heads / problem.kv_heads);
  }

  /// `number` counts from the problem's first. Past the last, they are empty.
  KEEL_INLINE Sequence sequence_as_stored(std::int64_t number) const {
    auto const& p = problem;
    if (p.visibility.places == nullptr) {
      if (number >= p.batch) return {};
      return {number * p.queries, p.queries, number * p.keys, p.keys, p.keys};
    }
    if (number >= starts[0]) return {};
    std::int64_t const first = starts[1 + number];
    if (is_striped()) return stripe_of_document(first);
    std::int64_t const length = p.visibility.places[first].after + 1;
    return {first, length, first, length, length};
  }

  KEEL_INLINE bool is_striped() const { return problem.visibility.stripes > 1; }

  /// From one query to the next, one more key of each stripe comes into sight. So without a first
  /// query that precedes them all, a stripe's keys make a square causal problem.
  KEEL_INLINE Sequence stripe_of_document(std::int64_t first) const {
    auto const& p = problem;
    auto const& place = p.visibility.places[first];
    std::int64_t const stripes = p.visibility.stripes;
    std::int64_t const queries = place.after / stripes + 1;
    std::int64_t const token = first % p.queries * stripes + own_stripe;
    std::int64_t const last = token + (p.visibility.causal ? (queries - 1) * stripes : place.after);
    std::int64_t const keys_before = (token - place.before + stripes - 1 - stripe) / stripes;
    std::int64_t const keys = (last + stripes - stripe) / stripes - keys_before;
    if (keys == 0) return {};
    std::int64_t const skipped = p.visibility.causal ? queries - keys : 0;
    return {first + skipped,
            queries - skipped,
            first / p.queries * p.keys + stripe * p.queries + keys_before,
            keys,
            keys,
            skipped};
  }

  /// `index` counts from the tile's first.
  KEEL_INLINE Sequence sequence(std::int64_t index) const {
    Sequence found = sequence_as_stored(first_sequence + index);
    if (problem.mask != nullptr && found.queries > 0) found.keys = visible[first_sequence + index];
    return found;
  }

  KEEL_INLINE std::int64_t token_of_key(Sequence const& of, std::int64_t key) const {
    return of.first_key + (problem.mask == nullptr ? key : order[of.first_key + key]);
  }

  /// How many queries the band has in a sequence, and up to which key they see.
  KEEL_INLINE std::int64_t band_queries(Sequence const& of) const {
    auto const left = of.queries - first_query;
    return left < 0 ? 0 : left < tiling.band ? left : tiling.band;
  }
  KEEL_INLINE std::int64_t band_keys(Sequence const& of) const {
    if (band_queries(of) == 0) return 0;
    return problem.visibility.causal ? first_query + band_queries(of) : of.keys;
  }
};

/// Once a launch: fills in the tables for so many sequences, and zeroes the results of the tokens
/// that no tile has.
void find_sequences(Launch const& launch, AttentionTile const& tile, std::int64_t sequences);
void stage_inputs(Launch const& launch, AttentionTile const& tile);
/// Writes the lengths, the seed and, for backward, the log sums.
void describe_band(Launch const& launch, AttentionTile const& tile);
void write_dropout_mask(Launch const& launch, AttentionTile const& tile);
/// Adds the band's share to the keys' gradients, and after the last leaves the sums staged.
void add_key_gradients(Launch const& launch, AttentionTile const& tile);
/// Adds a stripe's share to the queries' results, and leaves the sums staged. The queries' own
/// stripe comes first.
void join_stripe(Launch const& launch, AttentionTile const& tile);
void unstage_results(Launch const& launch, AttentionTile const& tile);

}  // namespace keel::cuda
