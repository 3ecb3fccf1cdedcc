#pragma once

#include <keel/update_rule.hpp>

namespace keel::optimizer {

inline Options adam_options() {
  return {{.name = "betas",
           .type = OptionType::numbers,
           .fallback = Value::list({0.9, 0.999}),
           .help = "Decay rates of the averages of the gradient and of its square.",
           .min = 0,
           .max = 1},
          {.name = "eps",
           .type = OptionType::number,
           .fallback = 1e-8,
           .help = "Added to the root of the averaged square.",
           .min = 0},
          {.name = "lazy",
           .type = OptionType::boolean,
           .fallback = false,
           .help = "Leave alone the embedding rows that no token of the step touched."}};
}

using MeanSlot = SlotOf<float, Encoding::int8>;
using SquareSlot = SlotOf<float, Encoding::uint8>;

/// Adam's step, to which `adam` and `adamw` each add their own kind of weight decay.
struct AdamStep {
  double betas[2] = {};
  float keep[2] = {};  // the betas and their complements, rounded from fp64
  float take[2] = {};
  float eps;
  bool lazy;
  float step_size = 0;
  float root_correction = 0;

  explicit AdamStep(Value const& options)
      : eps(static_cast<float>(options["eps"].number())), lazy(options["lazy"].boolean()) {
    auto const& given = options["betas"].items();
    if (given.size() != 2 || given[0].number() >= 1 || given[1].number() >= 1) {
      throw InputError(options["betas"].position(),
                       "optimizer.betas is " + to_string(options["betas"]) +
                           "; give two numbers below 1, such as [0.9, 0.999].");
    }
    if (eps <= 0) {
      throw InputError(options["eps"].position(),
                       "optimizer.eps is 0 in fp32, which makes a weight NaN when its gradient is "
                       "0. Give a small positive number, such as 1e-8.");
    }
    for (int i = 0; i < 2; ++i) {
      betas[i] = given[i].number();
      keep[i] = static_cast<float>(betas[i]);
      take[i] = static_cast<float>(1 - betas[i]);
    }
  }

  KEEL_INLINE void prepare(UpdateStep const& step) {
    step_size = static_cast<float>(step.lr / (1 - power(betas[0], step.updates)));
    root_correction = static_cast<float>(1 / sqrt(1 - power(betas[1], step.updates)));
  }

  KEEL_INLINE void descend(float& weight, float gradient, float& mean, float& square) const {
    mean = keep[0] * mean + take[0] * gradient;
    square = keep[1] * square + take[1] * gradient * gradient;
    weight -= step_size * mean / (sqrtf(square) * root_correction + eps);
  }
};

}  // namespace keel::optimizer
