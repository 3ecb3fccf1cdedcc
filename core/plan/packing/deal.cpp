#include "plan/packing/deal.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>
#include <queue>

namespace keel {
namespace {

using Sizes = std::vector<Lengths>;
using Bins = std::vector<std::vector<std::int64_t>>;

/// The longest first, each to the emptiest bin. That never fails if the examples would fit padded:
/// some bin still has room for a whole one, and the emptiest has no less.
std::optional<Bins> fill_evenly(Sizes const& sizes, std::int64_t count, std::int64_t capacity) {
  auto const tokens = [&](std::int64_t example) { return sizes[example].tokens; };
  std::vector<std::int64_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](auto a, auto b) { return tokens(a) > tokens(b); });

  using Load = std::pair<std::int64_t, std::int64_t>;  // of a bin, and which
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (std::int64_t bin = 0; bin < count; ++bin) loads.emplace(0, bin);
  Bins bins(count);
  for (auto const example : order) {
    auto const [load, bin] = loads.top();
    if (tokens(example) == 0) break;
    if (load + tokens(example) > capacity) return std::nullopt;
    loads.pop();
    loads.emplace(load + tokens(example), bin);
    bins[bin].push_back(example);
  }
  for (auto& bin : bins) std::ranges::sort(bin);
  return bins;
}

std::int64_t tokens_in(Sizes const& sizes) {
  std::int64_t tokens = 0;
  for (auto const& size : sizes) tokens += size.tokens;
  return tokens;
}

/// Nothing here may depend on the mesh. A power of two suits the usual numbers of ranks.
Bins fewest_leaves(Sizes const& sizes, std::int64_t capacity, std::int64_t most) {
  auto const least = std::max<std::uint64_t>(2, ceil_div(tokens_in(sizes), capacity));
  for (auto count = static_cast<std::int64_t>(std::bit_ceil(least)); count < most; count *= 2) {
    if (auto bins = fill_evenly(sizes, count, capacity)) return *bins;
  }
  return fill_evenly(sizes, most, capacity).value();
}

Bins fewest_micro_batches(Sizes const& sizes, Packing const& packing, std::int64_t most) {
  auto const tokens = tokens_in(sizes);
  auto count =
      std::max(std::min<std::int64_t>(most, 2), ceil_div(tokens, packing.rows * packing.capacity));
  for (count = packing.skips ? count : most; count < most; ++count) {
    if (auto bins = fill_evenly(sizes, count * packing.rows, packing.capacity)) return *bins;
  }
  return fill_evenly(sizes, most * packing.rows, packing.capacity).value();
}

Bins as_if_padded(std::int64_t examples, Packing const& packing, Batching const& batching) {
  Bins bins(batching.micro_batches * packing.rows);
  for (std::int64_t example = 0; example < examples; ++example) {
    bins[example / batching.per_rank].push_back(example);
  }
  return bins;
}

Bins bins_for(Sizes const& sizes, Packing const& packing, Batching const& batching) {
  if (!packing.deals) return as_if_padded(std::ssize(sizes), packing, batching);
  if (!batching.same_bits) return fewest_micro_batches(sizes, packing, batching.micro_batches);
  auto leaves = fewest_leaves(sizes, packing.capacity, ceil_div(batching.batch, batching.per_rank));
  leaves.resize(round_up(std::ssize(leaves), packing.rows));
  return leaves;
}

}  // namespace

Deal deal(Sizes const& sizes, Packing const& packing, Batching const& batching) {
  auto const all = batching.micro_batches;
  auto const bins = bins_for(sizes, packing, batching);
  Deal result{std::vector(all, Bins(packing.rows)), Sizes(all, {packing.grain, packing.grain, 0}),
              std::vector(all, !packing.skips)};
  auto const used = std::ssize(bins) / packing.rows;
  for (std::int64_t index = 0; index < std::ssize(bins); ++index) {
    // The last micro-batch starts the reductions of the gradients, so it always runs.
    auto const micro_batch = index / packing.rows == used - 1 ? all - 1 : index / packing.rows;
    result.examples[micro_batch][index % packing.rows] = bins[index];
    Lengths sum;
    for (auto const example : bins[index]) sum = sum.with(sizes[example], std::plus());
    for (auto* const tokens : {&sum.tokens, &sum.counted, &sum.distinct})
      *tokens = round_up(*tokens, packing.grain);
    result.lengths[micro_batch] = result.lengths[micro_batch].with(sum, std::ranges::max);
    if (!bins[index].empty()) result.needed[micro_batch] = true;
  }
  return result;
}

}  // namespace keel
