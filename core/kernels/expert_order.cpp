#include "kernels/expert_order.hpp"

#include "kernels/host_copies.hpp"
#include "kernels/loops.hpp"

namespace keel::kernels {
namespace {

/// A row's sums are floats, so the low bits are added apart.
template <class Term>
KEEL_INLINE Index exact_sum(Row const& row, Index width, Term const& term) {
  float const high = row.sum(width, [&](Index j) { return static_cast<float>(term(j) >> 8); });
  float const low = row.sum(width, [&](Index j) { return static_cast<float>(term(j) & 255); });
  return static_cast<Index>(high) * 256 + static_cast<Index>(low);
}

KEEL_INLINE Index sum_of_first(std::int32_t const* numbers, Index count) {
  Index sum = 0;
  for (Index i = 0; i < count; ++i) sum += numbers[i];
  return sum;
}

/// Each row of workers looks for one expert in one group of the slots.
struct Search {
  std::int32_t const* choices;
  Index slots, experts, groups;

  template <class Visit>
  KEEL_INLINE void each_found(Row const& row, Index worker, Visit const& visit) const {
    Index const part = row.index % groups * Row::workers + worker;
    Index const parts = groups * Row::workers;
    auto const expert = static_cast<std::uint32_t>(row.index / groups);
    auto const last = static_cast<std::uint32_t>(experts - 1);
    for (Index slot = slots * part / parts, end = slots * (part + 1) / parts; slot < end; ++slot) {
      // Every slot must get a row, whatever it holds.
      auto const choice = static_cast<std::uint32_t>(choices[slot]);
      if ((choice < last ? choice : last) == expert) visit(slot);
    }
  }
};

}  // namespace

ExpertOrder sort_by_expert(Launch const& launch, scratch::ExpertScratch const& room,
                           TensorRef const& chosen, Index experts) {
  ExpertOrder const order{scratch_of<std::int32_t>(launch, room.product) + room.slot_of_row / 4,
                          part_of_scratch<std::int32_t>(launch, room.row_of_slot),
                          part_of_scratch<std::int32_t>(launch, room.starts), experts};
  auto* const counts = part_of_scratch<std::int32_t>(launch, room.counts);
  auto* const totals = part_of_scratch<std::int32_t>(launch, room.totals);
  Index const groups = room.groups;
  Index const tile = room.tile;
  Search const search{data<std::int32_t>(chosen), count(chosen), experts, groups};
  for_each_row(
      launch, "experts.count", experts * groups, search.slots / groups,
      KOKKOS_LAMBDA(Row const& row) {
        auto* const own = counts + row.index * Row::workers;
        row.each(Row::workers, [&](Index worker) {
          std::int32_t found = 0;
          search.each_found(row, worker, [&](Index) { ++found; });
          own[worker] = found;
        });
        row.once([&] {
          totals[row.index] = static_cast<std::int32_t>(sum_of_first(own, Row::workers));
        });
      });
  for_each_row(
      launch, "experts.sort", experts * groups, search.slots / groups,
      KOKKOS_LAMBDA(Row const& row) {
        Index const expert = row.index / groups;
        auto const load = [&](Index of) { return sum_of_first(totals + of * groups, groups); };
        auto const padded_load = [&](Index of) { return round_up(load(of), tile); };
        Index const start = exact_sum(row, expert, padded_load);
        row.each(Row::workers, [&](Index worker) {
          Index next = start + sum_of_first(totals + expert * groups, row.index % groups) +
                       sum_of_first(counts + row.index * Row::workers, worker);
          search.each_found(row, worker, [&](Index slot) {
            order.rows[slot] = static_cast<std::int32_t>(next);
            order.slots[next++] = static_cast<std::int32_t>(slot);
          });
        });
        if (row.index % groups > 0) return;
        Index const padding = start + load(expert);
        Index const end = start + padded_load(expert);
        row.each(end - padding, [&](Index j) { order.slots[padding + j] = -1; });
        row.once([&] {
          if (expert == 0) order.starts[0] = 0;
          order.starts[expert + 1] = static_cast<std::int32_t>(end);
        });
      });
  return order;
}

std::vector<std::int32_t> starts_on_host(Launch const& launch, ExpertOrder const& order) {
  std::vector<std::int32_t> starts(order.experts + 1);
  copy_to_host(launch, starts.data(), order.starts, 4 * std::ssize(starts));
  return starts;
}

}  // namespace keel::kernels
