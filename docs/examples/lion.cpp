// Lion (Chen et al., 2023): every weight moves by the same amount, in the direction of its
// momentum.

#include <keel/plugin.hpp>
#include <keel/update_rule.hpp>

namespace {

struct Lion {
  float beta1;
  float beta2;

  explicit Lion(keel::Value const& options)
      : beta1(static_cast<float>(options["beta1"].number())),
        beta2(static_cast<float>(options["beta2"].number())) {}

  KEEL_INLINE void update(keel::UpdateStep const& step, float& weight, float gradient,
                          float& momentum) const {
    float const blend = beta1 * momentum + (1 - beta1) * gradient;
    float const sign = blend > 0 ? 1.0F : blend < 0 ? -1.0F : 0.0F;
    weight -= step.lr * (sign + step.weight_decay * weight);
    momentum = beta2 * momentum + (1 - beta2) * gradient;
  }
};

keel::Option fraction(char const* name, double fallback, char const* help) {
  return {.name = name,
          .type = keel::OptionType::number,
          .fallback = fallback,
          .help = help,
          .min = 0,
          .max = 1};
}

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(keel::with_update_rule<Lion>(
      {.name = "lion",
       .summary = "Steps by the sign of the momentum.",
       .options = {fraction("beta1", 0.9, "The momentum's share in the direction."),
                   fraction("beta2", 0.99, "How much of the momentum is left after a step.")},
       .default_rates = {1e-4, 2e-6, 5e-5, 1e-5}},  // a tenth of Adam's, as its paper advises
      keel::SlotOf<float>{"momentum"}));
}
