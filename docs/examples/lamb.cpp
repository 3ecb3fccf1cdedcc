// LAMB (You et al., 2019): Adam's step, scaled for each parameter by |weight| / |step|.
// The norms span the whole parameter, wherever its shards lie; Keel completes the sums.

#include <keel/plugin.hpp>
#include <keel/update_rule.hpp>

namespace {

struct Lamb {
  static constexpr float beta1 = 0.9F;
  static constexpr float beta2 = 0.999F;
  static constexpr int sums = 2;  // of the weight's squares, and of the step's
  float eps;
  float mean_correction = 1;
  float square_correction = 1;
  float trust = 1;

  explicit Lamb(keel::Value const& options) : eps(static_cast<float>(options["eps"].number())) {}

  KEEL_INLINE void prepare(keel::UpdateStep const& step) {
    mean_correction = static_cast<float>(1 / (1 - keel::power(beta1, step.updates)));
    square_correction = static_cast<float>(1 / (1 - keel::power(beta2, step.updates)));
    bool const defined = step.sums[0] > 0 && step.sums[1] > 0;
    trust = defined ? static_cast<float>(sqrt(step.sums[0] / step.sums[1])) : 1;
  }

  KEEL_INLINE float advance(keel::UpdateStep const& step, float weight, float gradient, float& mean,
                            float& square) const {
    mean = beta1 * mean + (1 - beta1) * gradient;
    square = beta2 * square + (1 - beta2) * gradient * gradient;
    return mean * mean_correction / (sqrtf(square * square_correction) + eps) +
           step.weight_decay * weight;
  }

  // This gets copies of the slots, so it can look ahead without changing them.
  KEEL_INLINE void measure(keel::UpdateStep const& step, double* terms, float weight,
                           float gradient, float mean, float square) const {
    double const direction = advance(step, weight, gradient, mean, square);
    terms[0] = double{weight} * weight;
    terms[1] = direction * direction;
  }

  KEEL_INLINE void update(keel::UpdateStep const& step, float& weight, float gradient, float& mean,
                          float& square) const {
    weight -= step.lr * trust * advance(step, weight, gradient, mean, square);
  }
};

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(keel::with_update_rule<Lamb>(
      {.name = "lamb",
       .summary = "Adam, with each parameter's step in proportion to its norm.",
       .options = {{.name = "eps",
                    .type = keel::OptionType::number,
                    .fallback = 1e-6,
                    .help = "Added to the denominator.",
                    .min = 0}}},
      keel::SlotOf<float>{"mean"}, keel::SlotOf<float>{"square"}));
}
