#include <keel/plugin.hpp>
#include <keel/update_rule.hpp>

namespace {

// What happens to one element; here, RMSProp. Keel adds clipping, mixed precision, sharding,
// offload and checkpoints. <keel/update_rule.hpp> says what else a rule may have.
struct Rule {
  float decay;

  explicit Rule(keel::Value const& options)
      : decay(static_cast<float>(options["decay"].number())) {}

  // After the gradient comes one argument for each slot.
  KEEL_INLINE void update(keel::UpdateStep const& step, float& weight, float gradient,
                          float& mean_square) const {
    mean_square = decay * mean_square + (1 - decay) * gradient * gradient;
    weight -= step.lr * (gradient / (sqrtf(mean_square) + 1e-8F) + step.weight_decay * weight);
  }
};

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(keel::with_update_rule<Rule>(
      {.name = "PLUGIN_NAME",
       .summary = "Divides the gradient by its recent root mean square.",
       .options = {{.name = "decay",
                    .type = keel::OptionType::number,
                    .fallback = 0.99,
                    .help = "How much of the mean square is left after a step.",
                    .min = 0,
                    .max = 1}}},
      keel::SlotOf<float>{"mean_square"}));
}
