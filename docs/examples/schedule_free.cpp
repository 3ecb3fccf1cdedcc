// Schedule-free AdamW (Defazio et al., 2024). Adam's steps move a point z, and the model to use is
// a weighted average x of all points so far, so the rate need not decay. Gradients are taken
// between the two, at y = (1 - beta1) z + beta1 x, which is the weight that Keel trains.

#include <keel/plugin.hpp>
#include <keel/update_rule.hpp>

namespace {

struct ScheduleFree {
  enum Scalar { highest_rate, total_weight };
  static constexpr int scalars = 2;
  float beta1;
  double beta2;
  float eps;
  float share = 1;  // of this step's z in the average
  float square_correction = 1;

  explicit ScheduleFree(keel::Value const& options)
      : beta1(static_cast<float>(options["beta1"].number())),
        beta2(options["beta2"].number()),
        eps(static_cast<float>(options["eps"].number())) {}

  // A step weighs the square of the highest rate so far, so that the warm-up counts for little.
  KEEL_INLINE void advance(keel::UpdateStep const& step, double* kept) const {
    if (step.lr > kept[highest_rate]) kept[highest_rate] = step.lr;
    kept[total_weight] += kept[highest_rate] * kept[highest_rate];
  }

  KEEL_INLINE void prepare(keel::UpdateStep const& step) {
    double const weight = step.scalars[highest_rate] * step.scalars[highest_rate];
    share = weight > 0 ? static_cast<float>(weight / step.scalars[total_weight]) : 0;
    square_correction = static_cast<float>(1 / (1 - keel::power(beta2, step.updates)));
  }

  // z follows from x and y, so this needs no more state than AdamW.
  KEEL_INLINE void update(keel::UpdateStep const& step, float& y, float gradient, float& x,
                          float& square) const {
    square += static_cast<float>(1 - beta2) * (gradient * gradient - square);
    float const direction =
        gradient / (sqrtf(square * square_correction) + eps) + step.weight_decay * y;
    float const z_from_x = (y - x) / (1 - beta1) - step.lr * direction;
    x += share * z_from_x;
    y = x + (1 - beta1) * (1 - share) * z_from_x;
  }
};

keel::Option number(char const* name, double fallback, double most, char const* help) {
  return {.name = name,
          .type = keel::OptionType::number,
          .fallback = fallback,
          .help = help,
          .min = 0,
          .max = most};
}

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(keel::with_update_rule<ScheduleFree>(
      {.name = "schedule_free",
       .summary = "AdamW that averages its weights instead of lowering its rate.",
       .options = {number("beta1", 0.9, 0.999, "The average's share in the weights that train."),
                   number("beta2", 0.999, 0.999999, "The decay of the gradient's mean square."),
                   number("eps", 1e-8, 1, "Added to the denominator.")},
       .evaluated_slot = "average",
       .default_rates = {.decay = false}},
      keel::SlotOf<float>{"average"}, keel::SlotOf<float>{"square"}));
}
