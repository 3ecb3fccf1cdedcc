#include "store/unbiased_rounding.hpp"

#include <cmath>
#include <keel/half.hpp>
#include <keel/random.hpp>

namespace keel {
namespace {

template <class Half>
void round_by_chance(std::span<float> values, RandomStream const& draws, std::int64_t index) {
  for (float& value : values) {
    Half const nearest(value);
    // What is not finite stays, for the export to refuse.
    if (nearest != value && std::isfinite(static_cast<float>(nearest))) {
      auto other = nearest;
      other.bits += std::abs(value) > std::abs(static_cast<float>(nearest)) ? 1 : -1;
      float const chance = (value - nearest) / (other - nearest);
      value = draws.uniform(index) < chance ? other : nearest;
    }
    ++index;
  }
}

}  // namespace

void UnbiasedRounding::read(std::string const& name, std::int64_t first,
                            std::span<float> to) const {
  weights_.read(name, first, to);
  RandomStream const draws(0, 0, name_key(name + ":rounding"));
  if (dtype_ == DType::bf16) round_by_chance<BFloat16>(to, draws, first);
  if (dtype_ == DType::f16) round_by_chance<Float16>(to, draws, first);
}

}  // namespace keel
