#pragma once

#include <cstdint>
#include <optional>

namespace keel {

/// Which of some items a fraction holds out. A sample takes one at random from each of as many
/// equal stretches, so a sorted file gives all its classes, and nothing has to be stored.
class HeldOut {
 public:
  /// Without a seed, the last ones.
  HeldOut(std::int64_t items, double fraction, std::optional<std::uint64_t> seed);

  std::int64_t held() const { return held_; }
  std::int64_t kept() const { return items_ - held_; }

  /// Both rise with the index.
  std::int64_t held_item(std::int64_t index) const;
  std::int64_t kept_item(std::int64_t index) const;
  bool holds(std::int64_t item) const;

 private:
  std::int64_t items_;
  std::int64_t held_;
  std::optional<std::uint64_t> seed_;
};

}  // namespace keel
