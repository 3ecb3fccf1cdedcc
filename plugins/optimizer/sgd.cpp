#include <keel/plugin.hpp>
#include <keel/update_rule.hpp>

namespace {

struct Sgd {
  explicit Sgd(keel::Value const& /*options*/) {}

  KEEL_INLINE void update(keel::UpdateStep const& step, float& weight, float gradient) const {
    weight -= step.lr * (gradient + step.weight_decay * weight);
  }
};

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(keel::with_update_rule<Sgd>({
      .name = "sgd",
      .summary = "Plain gradient descent; weight decay is added to the gradient.",
      .default_rates =
          {.from_scratch = 0.3, .pretrained = 0.02, .adapters = 0.1, .classifier = 0.1},
  }));
}
