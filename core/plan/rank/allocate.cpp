#include "plan/rank/allocate.hpp"

#include <algorithm>
#include <bit>
#include <memory_resource>
#include <numeric>
#include <span>
#include <utility>

#include "plan/access.hpp"

namespace keel {
namespace {

struct AddressRange {
  std::int64_t begin;
  std::int64_t end;
};

/// Sorted ranges of addresses. Neighbours are merged, which keeps the sets short.
class AddressSet {
 public:
  explicit AddressSet(std::pmr::memory_resource* memory) : ranges_(memory) {}

  void insert(std::int64_t begin, std::int64_t end) {
    auto const first = std::ranges::lower_bound(ranges_, begin, {}, &AddressRange::end);
    auto last = first;
    for (; last != ranges_.end() && last->begin <= end; ++last) {
      begin = std::min(begin, last->begin);
      end = std::max(end, last->end);
    }
    if (first == last) {
      ranges_.insert(first, {begin, end});
    } else {
      *first = {begin, end};
      ranges_.erase(first + 1, last);
    }
  }

  std::span<AddressRange const> ranges() const { return ranges_; }

 private:
  std::pmr::vector<AddressRange> ranges_;
};

/// The lowest address with room for `bytes` in all the sets. Thousands of ranges may interleave, as
/// in a pipeline, so each set is read once from its front, and not searched after every move.
std::int64_t first_gap(std::vector<std::span<AddressRange const>>& sets, std::int64_t bytes) {
  std::erase_if(sets, [](auto const& ranges) { return ranges.empty(); });
  std::int64_t offset = 0;
  for (std::int64_t before = -1; before != offset;) {
    before = offset;
    for (auto& ranges : sets) {
      for (; !ranges.empty() && ranges.front().begin < offset + bytes; ranges = ranges.subspan(1))
        offset = std::max(offset, ranges.front().end);
    }
  }
  return offset;
}

/// The addresses taken at each time, as a segment tree over time: placing a buffer looks at a
/// logarithmic number of sets, rather than at every other buffer.
class Occupancy {
 public:
  explicit Occupancy(int times)
      : leaves_(static_cast<int>(std::bit_ceil(static_cast<unsigned>(times)))) {
    nodes_.reserve(std::size_t{2} * leaves_);
    for (int node = 0; node < 2 * leaves_; ++node)
      nodes_.push_back({AddressSet(&memory_), AddressSet(&memory_)});
  }

  /// One address for two lifetimes, of which the second may be empty.
  std::int64_t place(Lifetime lifetime, Lifetime again, std::int64_t bytes) {
    covered_.clear();
    crossed_.clear();
    descend(1, 0, leaves_ - 1, lifetime);
    descend(1, 0, leaves_ - 1, again);
    taken_.clear();
    for (auto const* node : crossed_) taken_.push_back(node->throughout.ranges());
    for (auto const* node : covered_) taken_.push_back(node->sometime.ranges());
    auto const offset = first_gap(taken_, bytes);
    for (auto* node : crossed_) node->sometime.insert(offset, offset + bytes);
    for (auto* node : covered_) {
      node->sometime.insert(offset, offset + bytes);
      node->throughout.insert(offset, offset + bytes);
    }
    return offset;
  }

 private:
  struct Interval {
    AddressSet throughout;
    AddressSet sometime;
  };

  void descend(int node, int first, int last, Lifetime lifetime) {
    if (last < lifetime.first || lifetime.last < first) return;
    bool const is_covered = lifetime.first <= first && last <= lifetime.last;
    (is_covered ? covered_ : crossed_).push_back(&nodes_[node]);
    if (is_covered) return;
    auto const middle = first + (last - first) / 2;
    descend(2 * node, first, middle, lifetime);
    descend(2 * node + 1, middle + 1, last, lifetime);
  }

  int leaves_;
  // So many small sets would leave the heap in pieces, and slow all that comes after.
  std::pmr::monotonic_buffer_resource memory_;
  std::vector<Interval> nodes_;
  std::vector<Interval*> covered_;
  std::vector<Interval*> crossed_;
  std::vector<std::span<AddressRange const>> taken_;
};

struct Item {
  int buffer = 0;
  Lifetime lifetime;
  std::int64_t bytes = 0;
  std::int64_t offset = 0;
  Lifetime again = {};  // that of the buffer which the loop carries into this one's place

  int duration() const { return lifetime.last - lifetime.first + again.last - again.first + 2; }
};

std::int64_t peak_of(std::vector<Item> const& items, int times) {
  std::vector<std::int64_t> live(times + 1, 0);
  for (auto const& item : items) {
    for (auto const lifetime : {item.lifetime, item.again}) {
      live[lifetime.first] += item.bytes;
      live[lifetime.last + 1] -= item.bytes;
    }
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return *std::max_element(live.begin(), live.end());
}

std::int64_t first_fit(std::vector<Item>& items, int times) {
  Occupancy occupancy(times);
  std::int64_t size = 0;
  for (auto& item : items) {
    item.offset = occupancy.place(item.lifetime, item.again, item.bytes);
    size = std::max(size, item.offset + item.bytes);
  }
  return size;
}

void largest_first(std::vector<Item>& items) {
  std::ranges::stable_sort(items, std::greater(), &Item::bytes);
}

void longest_first(std::vector<Item>& items) {
  std::ranges::stable_sort(items, std::greater(), &Item::duration);
}

void largest_area_first(std::vector<Item>& items) {
  std::ranges::stable_sort(items, std::greater(), [](Item const& item) {
    return static_cast<double>(item.bytes) * item.duration();
  });
}

/// Buffers of one size that are placed in the order of time need the fewest slots possible. So this
/// gives those of nearly one size, such as buckets, the same.
void in_equal_slots(std::vector<Item>& items) {
  largest_first(items);
  auto slot = items.front().bytes;
  for (auto& item : items) {
    if (item.bytes < slot - slot / 4) slot = item.bytes;
    item.bytes = slot;
  }
  std::ranges::stable_sort(items, std::greater(), [](Item const& item) {
    return std::pair(item.bytes, item.lifetime.last);
  });
}

/// First fit is as good as its order. Tries several, until one is within 1% of the live bytes.
std::int64_t pack(std::vector<Item>& items, int times, std::int64_t base) {
  auto const peak = peak_of(items, times);
  auto const unordered = items;
  auto least = std::numeric_limits<std::int64_t>::max();
  for (auto const order : {largest_first, longest_first, largest_area_first, in_equal_slots}) {
    auto attempt = unordered;
    order(attempt);
    if (auto const size = first_fit(attempt, times); size < least) {
      least = size;
      items = std::move(attempt);
    }
    if (least - peak <= (base + peak) / 100) break;
  }
  return least;
}

std::int64_t allocate_space(Plan& plan, std::vector<Lifetime> const& lifetimes, Space space) {
  std::int64_t base = 0;
  auto own = lifetimes;
  std::vector<Lifetime> again(lifetimes.size());
  for (auto const& [before, after] : plan.loop.buffers)
    again[before] = std::exchange(own[after], {});
  std::vector<Item> items;
  for (int index = 0; index < std::ssize(plan.buffers); ++index) {
    auto& buffer = plan.buffers[index];
    if (buffer.space != space) continue;
    if (buffer.persistent) {
      buffer.offset = base;
      base += aligned(buffer.bytes);
    } else if (own[index].last >= 0) {
      items.push_back({index, own[index], aligned(buffer.bytes), 0, again[index]});
    }
  }
  if (items.empty()) return base;
  auto const size = pack(items, static_cast<int>(plan.instructions.size()), base);
  for (auto const& item : items) plan.buffers[item.buffer].offset = base + item.offset;
  return base + size;
}

}  // namespace

Plan allocate(Plan plan) {
  auto const lifetimes = lifetimes_of(plan);
  plan.arenas = {allocate_space(plan, lifetimes, Space::device),
                 allocate_space(plan, lifetimes, Space::host),
                 allocate_space(plan, lifetimes, Space::disk)};
  for (auto const& [before, after] : plan.loop.buffers)
    plan.buffers[after].offset = plan.buffers[before].offset;
  return plan;
}

std::int64_t live_device_bytes(Plan const& plan) {
  auto const lifetimes = lifetimes_of(plan);
  std::vector<Item> items;
  for (int index = 0; index < std::ssize(plan.buffers); ++index) {
    if (plan.buffers[index].space != Space::device) continue;
    items.push_back({index, lifetimes[index], aligned(plan.buffers[index].bytes)});
  }
  return peak_of(items, static_cast<int>(plan.instructions.size()));
}

}  // namespace keel
