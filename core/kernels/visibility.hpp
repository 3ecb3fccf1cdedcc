#pragma once

#include <cstdint>
#include <keel/half.hpp>
#include <keel/places.hpp>

namespace keel {

/// The tokens [first, end).
struct TokenRange {
  std::int64_t first = 0;
  std::int64_t end = 0;

  KEEL_INLINE std::int64_t size() const { return end > first ? end - first : 0; }
  KEEL_INLINE TokenRange within(TokenRange bounds) const {
    return {first > bounds.first ? first : bounds.first, end < bounds.end ? end : bounds.end};
  }
};

/// Which keys each query sees, for every attention kernel. A key mask may hide more.
///
/// A row's tokens are stored in reading order, or in stripes: stripe s has every `stripes`-th token
/// from token s on, and the stripes lie end to end. A rank's queries all lie in one stripe.
struct Visibility {
  bool causal = false;
  std::int64_t window = 0;        // a query sees keys fewer than this many tokens away; 0: all
  Place const* places = nullptr;  // [batch, queries]; if null, each row is one document
  std::int64_t stripes = 1;
  std::int64_t first_query = 0;  // where this rank's queries begin in the stored row
  bool cached = false;           // the keys are those of the query's text so far, by position
};

/// A Visibility over rows of known lengths. `query` counts this rank's queries within a row.
class Sight {
 public:
  using Index = std::int64_t;

  Sight(Visibility const& rule, Index queries, Index keys)
      : rule_(rule), queries_(queries), keys_(keys) {
    Index stripe = 0;
    while (stripe + 1 < rule.stripes && start(stripe + 1) <= rule.first_query) ++stripe;
    first_token_ = token_of_key(rule.first_query, stripe);
  }

  KEEL_INLINE Index stripes() const { return rule_.stripes; }
  /// Where a stripe's keys begin.
  KEEL_INLINE Index start(Index stripe) const {
    Index const longer = keys_ % stripes();
    return keys_ / stripes() * stripe + (stripe < longer ? stripe : longer);
  }
  KEEL_INLINE Index stripe_of_key(Index key) const {
    Index stripe = 0;
    while (start(stripe + 1) <= key) ++stripe;
    return stripe;
  }

  /// Which token of its row a key, or a query, is in reading order.
  KEEL_INLINE Index token_of_key(Index key, Index stripe) const {
    return (key - start(stripe)) * stripes() + stripe;
  }
  KEEL_INLINE Index token_of_query(Index row, Index query) const {
    return rule_.cached ? place(row, query).index : first_token_ + query * stripes();
  }

  KEEL_INLINE bool has_places() const { return rule_.places != nullptr; }
  KEEL_INLINE Place const& place(Index row, Index query) const {
    return rule_.places[row * queries_ + query];
  }
  KEEL_INLINE bool is_filler(Index row, Index query) const {
    return has_places() && place(row, query).example < 0;
  }

  /// A query's document, in reading order. Filler has none.
  KEEL_INLINE TokenRange document(Index row, Index query) const {
    if (!has_places()) return {0, keys_};
    Index const token = token_of_query(row, query);
    if (is_filler(row, query)) return {token, token};
    return {token - place(row, query).before, token + place(row, query).after + 1};
  }

  /// What a query sees, in reading order. Neither end falls from one query to the next.
  KEEL_INLINE TokenRange tokens(Index row, Index query) const {
    Index const token = token_of_query(row, query);
    auto seen = document(row, query);
    if (rule_.window > 0) seen = seen.within({token - rule_.window + 1, token + rule_.window});
    return rule_.causal ? seen.within({0, token + 1}) : seen;
  }

  /// Where one stripe stores its share of some tokens.
  KEEL_INLINE TokenRange stored(TokenRange tokens, Index stripe) const {
    if (stripes() == 1) return tokens;
    Index const round_up = stripes() - 1 - stripe;
    return {start(stripe) + (tokens.first + round_up) / stripes(),
            start(stripe) + (tokens.end + round_up) / stripes()};
  }

  KEEL_INLINE TokenRange keys(Index row, Index query, Index stripe) const {
    return stored(tokens(row, query), stripe);
  }

  /// Those among `queries` that see any of `keys`, which lie in one stripe.
  KEEL_INLINE TokenRange readers(Index row, TokenRange queries, TokenRange keys,
                                 Index stripe) const {
    return {first_past<&TokenRange::end>(row, queries, stripe, keys.first),
            first_past<&TokenRange::first>(row, queries, stripe, keys.end - 1)};
  }

 private:
  /// The first query of whose keys that end lies past `key`.
  template <Index TokenRange::*end>
  KEEL_INLINE Index first_past(Index row, TokenRange queries, Index stripe, Index key) const {
    while (queries.size() > 0) {
      Index const middle = queries.first + queries.size() / 2;
      if (keys(row, middle, stripe).*end > key) {
        queries.end = middle;
      } else {
        queries.first = middle + 1;
      }
    }
    return queries.first;
  }

  Visibility rule_;
  Index queries_, keys_;
  Index first_token_;
};

}  // namespace keel
