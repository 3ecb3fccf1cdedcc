#include <keel/plugin.hpp>

#include "adam_rule.hpp"

namespace {

struct Adam : keel::optimizer::AdamStep {
  using AdamStep::AdamStep;

  KEEL_INLINE void update(keel::UpdateStep const& step, float& weight, float gradient, float& mean,
                          float& square) const {
    descend(weight, gradient + step.weight_decay * weight, mean, square);
  }
};

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(keel::with_update_rule<Adam>(
      {.name = "adam",
       .summary = "Adam; weight decay is added to the gradient.",
       .options = keel::optimizer::adam_options()},
      keel::optimizer::MeanSlot{"mean"}, keel::optimizer::SquareSlot{"square"}));
}
