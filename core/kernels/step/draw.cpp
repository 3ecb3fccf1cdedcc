// Draws tokens without sorting: the likeliest are found by bisecting a threshold.

#include "plan/draw.hpp"

#include "kernels/log_sum.hpp"
#include "kernels/loops.hpp"
#include "kernels/step/step.hpp"

namespace keel::kernels {
namespace {

template <class Term>
KEEL_INLINE double total_of(LongRow const& row, Index width, Term const& term) {
#ifdef KOKKOS_ENABLE_CUDA
  float own = 0;
  row.each(width, [&](Index j) { own += term(j); });
  return row.sum_of(own);
#else
  return long_sum(row, width, term);
#endif
}

template <class T>
KEEL_INLINE float highest_of(LongRow const& row, Index width, T const* x) {
#ifdef KOKKOS_ENABLE_CUDA
  float own = -INFINITY;
  row.each(width, [&](Index j) { own = fmaxf(own, x[j]); });
  return row.max_of(own);
#else
  return row.max(width, [&](Index j) { return float{x[j]}; });
#endif
}

/// One row's chances, of which the highest is 1. Their bits are in the order of their values.
struct Chances {
  LongRow const& row;
  float* weights;
  Index width;

  KEEL_INLINE double total(Index first, Index end) const {
    float const* const from = weights + first;
    return total_of(row, end - first, [from](Index j) { return from[j]; });
  }

  /// Keeps the fewest likeliest whose `measure`s add up to `wanted`.
  template <class Measure>
  KEEL_INLINE void keep_fewest(double wanted, Measure const& measure) const {
    auto low = static_cast<std::int32_t>(bits_of(0x1p-126F));
    auto high = static_cast<std::int32_t>(bits_of(2.0F));
    double above = 0;
    double reached = from(low, measure);
    while (reached > wanted && high - low > 1) {
      auto const middle = low + (high - low) / 2;
      double const sum = from(middle, measure);
      if (sum >= wanted) {
        low = middle;
        reached = sum;
      } else {
        high = middle;
        above = sum;
      }
    }
    float const least = float_from_bits(low);
    auto const end = static_cast<std::int32_t>(
        reached > wanted ? end_of_ties(least, (wanted - above) / measure(least)) : width);
    float* const all = weights;
    row.each(width, [=](Index j) {
      float const tie = static_cast<std::int32_t>(j) < end ? all[j] : 0.0F;
      all[j] = all[j] > least ? all[j] : all[j] == least ? tie : 0.0F;
    });
  }

  /// The token at that share of the way through all chances. It never has a chance of 0.
  KEEL_INLINE Index at(double share) const {
    double point = share * total(0, width);
    Index first = 0;
    for (Index end = width; end - first > 1;) {
      Index const middle = first + (end - first) / 2;
      double const before = total(first, middle);
      if (point < before || total(middle, end) == 0) {
        end = middle;
      } else {
        point -= before;
        first = middle;
      }
    }
    return first;
  }

 private:
  template <class Measure>
  KEEL_INLINE double from(std::int32_t bits, Measure const& measure) const {
    float const least = float_from_bits(bits);
    float const* const all = weights;
    return total_of(row, width, [=](Index j) { return all[j] >= least ? measure(all[j]) : 0.0F; });
  }

  /// The first id before which so many have that weight.
  KEEL_INLINE Index end_of_ties(float weight, double wanted) const {
    float const* const all = weights;
    auto const is_tie = [=](Index j) { return all[j] == weight ? 1.0F : 0.0F; };
    Index end = width;
    for (Index short_of = 0; end - short_of > 1;) {
      Index const middle = short_of + (end - short_of) / 2;
      if (total_of(row, middle, is_tie) >= wanted) {
        end = middle;
      } else {
        short_of = middle;
      }
    }
    return end;
  }
};

template <class T>
KEEL_INLINE Drawn draw_one(LongRow const& row, T const* x, Index width, Draw const& rule,
                           float* weights) {
  // As the loss has it, so that the two give the same bits.
  auto const sum = sum_exponentials(row, x, width);
  auto const log_sum = static_cast<float>(sum.shift + log(sum.total));
  Chances const chances{row, weights, rule.vocabulary};
  float const most = highest_of(row, chances.width, x);
  if (!(fabsf(log_sum) < INFINITY) || most == -INFINITY) return {};
  float const factor = rule.inverse_temperature;
  row.each(chances.width, [=](Index j) { weights[j] = math::exp_below((x[j] - most) * factor); });
  if (rule.top_k > 0) chances.keep_fewest(rule.top_k, [](float /*weight*/) { return 1.0F; });
  if (rule.top_p < 1) {
    chances.keep_fewest(rule.top_p * chances.total(0, chances.width),
                        [](float weight) { return weight; });
  }
  Index const token = chances.at(rule.point);
  return {static_cast<std::int32_t>(token), x[token] - log_sum};
}

template <class T>
void draw(Launch const& launch) {
  auto const* logits = data<T>(launch.inputs[0]);
  auto const* rules = data<Draw>(launch.inputs[1]);
  auto* drawn = data<Drawn>(launch.outputs[0]);
  Index const rows = line_count(launch.inputs[0]);
  Index const width = last_dim(launch.inputs[0]);
  auto* const weights = scratch_of<float>(launch, rows * width * 4);
  for_each_long_row(
      launch, "draw", rows, width, KOKKOS_LAMBDA(LongRow const& row) {
        Index const start = row.index * width;
        auto const one = draw_one(row, logits + start, width, rules[row.index], weights + start);
        row.once([&] { drawn[row.index] = one; });
      });
}

}  // namespace
}  // namespace keel::kernels

void keel::add_draw_kernel(Registry& registry) {
  registry.add_kernel(draw_kernel, KEEL_TYPED(kernels::draw, inputs[0]));
}
