#include <keel/plugin.hpp>

#include "adam_rule.hpp"

namespace {

struct AdamW : keel::optimizer::AdamStep {
  using AdamStep::AdamStep;

  KEEL_INLINE void update(keel::UpdateStep const& step, float& weight, float gradient, float& mean,
                          float& square) const {
    weight -= step.lr * step.weight_decay * weight;
    descend(weight, gradient, mean, square);
  }
};

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(keel::with_update_rule<AdamW>(
      {.name = "adamw",
       .summary = "Adam, with weight decay applied straight to the weights.",
       .options = keel::optimizer::adam_options(),
       .default_weight_decay = 0.01},
      keel::optimizer::MeanSlot{"mean"}, keel::optimizer::SquareSlot{"square"}));
}
