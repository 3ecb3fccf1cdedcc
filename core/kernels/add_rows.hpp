#pragma once

#include <keel/elements.hpp>

#include "kernels/loops.hpp"

// Adds each token's features to one row of an fp32 table, in an order that the data alone fixes.
// Adding to +0.0 first turns an incoming -0.0 into a mark that the row was touched.
namespace keel::kernels {

/// `row_of(token)` is negative for a token that adds nothing.
template <class T, class RowOf>
struct RowAdditions {
  T const* features;
  Index tokens, width;
  RowOf row_of;
  float* table;
};

template <class T>
KEEL_INLINE void touch(Row const& row, float* sums, T const* features, Index width) {
  each_element(
      row, width, [](Index, T feature, float& sum) { sum += 0.0F + feature; }, features,
      updated(sums));
}

#ifdef KOKKOS_ENABLE_CUDA

/// Some tokens sorted by their rows, and cut into stretches of equal length. A stretch adds to the
/// rows that begin in it. What it has of an earlier one's row is its carry, which is added later.
template <class T>
struct SortedTokens {
  static constexpr int pack_size = detail::pack_size<T const*>;
  static constexpr Index stretch = scratch::sorted_stretch;
  static constexpr std::int32_t no_row = 0x7fffffff;

  T const* features;
  Index tokens, width, packs;
  float* table;
  std::int32_t* rows;  // by token
  std::int32_t* sorted_rows;
  std::int32_t* sorted_tokens;
  float* carries;

  /// Finds a token's place by counting, which takes one launch where a sort would take dozens.
  KEEL_INLINE void place(Row const& row) const {
    std::int32_t const own = rows[row.index];
    auto const token = static_cast<std::int32_t>(row.index);
    auto const is_before = [&](Index other, std::int32_t its) {
      return its < own || (its == own && static_cast<std::int32_t>(other) < token) ? 1.0F : 0.0F;
    };
    auto const at = static_cast<Index>(
        sum_elements(row, tokens, is_before, static_cast<std::int32_t const*>(rows)));
    row.once([&] {
      sorted_rows[at] = own;
      sorted_tokens[at] = token;
    });
  }

  KEEL_INLINE bool continues(Index at) const {
    return at > 0 && at < tokens && sorted_rows[at] == sorted_rows[at - 1];
  }

  template <class From>
  KEEL_INLINE void gather(float (&sums)[pack_size], Index pack, From const* line) const {
    detail::visit_pack<pack_size>(
        pack, width, [&](int k, bool, Index, From value) { sums[k] += value; }, line);
  }

  KEEL_INLINE void add_to_row(float const (&sums)[pack_size], Index pack, Index row) const {
    detail::visit_pack<pack_size>(
        pack, width, [&](int k, bool, Index, float& value) { value += sums[k]; },
        updated(table + row * width));
  }

  KEEL_INLINE void add_stretch(Index task) const {
    Index const pack = task % packs;
    Index const first = task / packs * stretch;
    Index const end = first + stretch < tokens ? first + stretch : tokens;
    for (Index at = first; at < end && sorted_rows[at] != no_row;) {
      bool const is_carry = continues(at);
      float sums[pack_size] = {};
      do {
        gather(sums, pack, features + sorted_tokens[at] * width);
      } while (++at < end && continues(at));
      if (is_carry) {
        detail::visit_pack<pack_size>(
            pack, width, [&](int k, bool, Index, float& value) { value = sums[k]; },
            carries + first / stretch * width);
      } else {
        add_to_row(sums, pack, sorted_rows[at - 1]);
      }
    }
  }

  /// The first stretch with a carry for a row adds up all that have one.
  KEEL_INLINE void add_carries(Index task) const {
    Index const first = task / packs * stretch;
    std::int32_t const row = sorted_rows[first];
    if (row == no_row || !continues(first)) return;
    if (sorted_rows[first - stretch] == row && continues(first - stretch)) return;
    float sums[pack_size] = {};
    for (Index at = first; at < tokens && sorted_rows[at] == row; at += stretch)
      gather(sums, task % packs, static_cast<float const*>(carries) + at / stretch * width);
    add_to_row(sums, task % packs, row);
  }
};

template <class T, class RowOf>
void add_rows(Launch const& launch, RowAdditions<T, RowOf> const& all) {
  using Sorted = SortedTokens<T>;
  Index const room = round_up(std::min(all.tokens, scratch::most_sorted_tokens), Sorted::stretch);
  auto* const rows = scratch_of<std::int32_t>(launch, scratch::sort_bytes(all.tokens, all.width));
  for (Index first = 0; first < all.tokens; first += room) {
    Sorted const sorted{.features = all.features + first * all.width,
                        .tokens = std::min(room, all.tokens - first),
                        .width = all.width,
                        .packs = ceil_div(all.width, Index{Sorted::pack_size}),
                        .table = all.table,
                        .rows = rows,
                        .sorted_rows = rows + room,
                        .sorted_tokens = rows + 2 * room,
                        .carries = reinterpret_cast<float*>(rows + 3 * room)};
    for_each(
        launch, "embedding.rows", sorted.tokens, KOKKOS_LAMBDA(Index token) {
          Index const row = all.row_of(first + token);
          rows[token] = row < 0 ? Sorted::no_row : static_cast<std::int32_t>(row);
        });
    for_each_row(
        launch, "embedding.sort", sorted.tokens, sorted.tokens,
        KOKKOS_LAMBDA(Row const& row) { sorted.place(row); });
    Index const tasks = ceil_div(sorted.tokens, Sorted::stretch) * sorted.packs;
    for_each(
        launch, "embedding.gradient", tasks,
        KOKKOS_LAMBDA(Index task) { sorted.add_stretch(task); });
    for_each(
        launch, "embedding.carries", tasks,
        KOKKOS_LAMBDA(Index task) { sorted.add_carries(task); });
  }
}

#else

/// Each thread owns some rows and takes their tokens in order, so no two write one place.
template <class T, class RowOf>
void add_rows(Launch const& launch, RowAdditions<T, RowOf> const& all) {
  constexpr Index owners = 16;
  for_each_row(
      launch, "embedding.gradient", owners, all.tokens * all.width / owners,
      KOKKOS_LAMBDA(Row const& owner) {
        for (Index token = 0; token < all.tokens; ++token) {
          Index const row = all.row_of(token);
          if (row < 0 || row % owners != owner.index) continue;
          touch(owner, all.table + row * all.width, all.features + token * all.width, all.width);
        }
      });
}

#endif

}  // namespace keel::kernels
