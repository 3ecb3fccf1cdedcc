// A recompute strategy between `none` and `full`: it replays one layer in every k.

#include <keel/plugin.hpp>

namespace {

keel::RecomputeChoice choose(keel::RecomputeProblem const& problem) {
  auto const k = problem.options["k"].integer();
  keel::RecomputeChoice choice(problem.activations.size());
  for (auto const& node : problem.nodes) {
    if (node.layer < 0 || node.layer % k != 0) continue;
    for (int const output : node.outputs) {
      choice[output].recompute = !problem.activations[output].leaves_layer;
    }
  }
  return choice;
}

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(keel::RecomputeDef{
      .name = "every_kth",
      .summary = "Replays layers 0, k, 2k and so on.",
      .options = {{.name = "k",
                   .type = keel::OptionType::integer,
                   .fallback = 2,
                   .help = "The distance between replayed layers.",
                   .min = 1}},
      .choose = choose,
  });
}
