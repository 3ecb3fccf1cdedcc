#include <keel/plugin.hpp>
#include <keel/update_rule.hpp>

namespace {

struct Momentum {
  float momentum;
  // The step is a mix of the gradient and the velocity, which spares the loop a branch.
  float gradient_share;
  float velocity_share;

  explicit Momentum(keel::Value const& options)
      : momentum(static_cast<float>(options["momentum"].number())),
        gradient_share(options["nesterov"].boolean() ? 1 : 0),
        velocity_share(options["nesterov"].boolean() ? momentum : 1) {}

  KEEL_INLINE void update(keel::UpdateStep const& step, float& weight, float gradient,
                          float& velocity) const {
    gradient += step.weight_decay * weight;
    velocity = momentum * velocity + gradient;
    weight -= step.lr * (gradient_share * gradient + velocity_share * velocity);
  }
};

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(keel::with_update_rule<Momentum>(
      {.name = "momentum",
       .summary = "Gradient descent with momentum; weight decay is added to the gradient.",
       .options = {{.name = "momentum",
                    .type = keel::OptionType::number,
                    .fallback = 0.9,
                    .help = "How much of the velocity is left after a step.",
                    .min = 0,
                    .max = 1},
                   {.name = "nesterov",
                    .type = keel::OptionType::boolean,
                    .fallback = false,
                    .help = "Look ahead along the velocity."}},
       // The velocity grows to ten times the gradient.
       .default_rates =
           {.from_scratch = 0.03, .pretrained = 0.002, .adapters = 0.01, .classifier = 0.01}},
      keel::SlotOf<float>{"velocity"}));
}
