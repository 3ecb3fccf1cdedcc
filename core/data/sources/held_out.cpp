#include "data/sources/held_out.hpp"

#include <cmath>
#include <keel/random.hpp>

namespace keel {
namespace {

std::int64_t stretch_start(std::int64_t stretch, std::int64_t stretches, std::int64_t items) {
  return static_cast<std::int64_t>(__int128_t{stretch} * items / stretches);
}

std::int64_t stretch_of(std::int64_t item, std::int64_t stretches, std::int64_t items) {
  return static_cast<std::int64_t>((__int128_t{item + 1} * stretches - 1) / items);
}

}  // namespace

// 0.07 × 100 is a hair above 7, and must not round up to 8.
HeldOut::HeldOut(std::int64_t items, double fraction, std::optional<std::uint64_t> seed)
    : items_(items),
      held_(static_cast<std::int64_t>(
          std::ceil(static_cast<double>(items) * fraction * (1 - 1e-12)))),
      seed_(held_ > 0 ? seed : std::nullopt) {}

std::int64_t HeldOut::held_item(std::int64_t index) const {
  if (!seed_) return kept() + index;
  auto const start = stretch_start(index, held_, items_);
  auto const length = stretch_start(index + 1, held_, items_) - start;
  RandomStream const random(*seed_, 0, name_key("data.valid"));
  return start + static_cast<std::int64_t>(random.bits(index) % length);
}

std::int64_t HeldOut::kept_item(std::int64_t index) const {
  if (!seed_) return index;
  auto const stretch = stretch_of(index, held_, kept());
  auto const item = index + stretch;  // each earlier stretch has lost one
  return item < held_item(stretch) ? item : item + 1;
}

bool HeldOut::holds(std::int64_t item) const {
  return seed_ ? item == held_item(stretch_of(item, held_, items_)) : item >= kept();
}

}  // namespace keel
