#include <keel/plugin.hpp>

namespace {

// Gives each activation a policy. Keel rewrites the step, and the gradients keep their bits.
// `problem.peak(choice)` says how much memory a choice needs.
keel::RecomputeChoice choose(keel::RecomputeProblem const& problem) {
  auto const layers = problem.options["layers"].integer();
  keel::RecomputeChoice choice(problem.activations.size());
  for (auto const& node : problem.nodes) {
    if (node.layer < 0 || node.layer >= layers) continue;
    for (int const output : node.outputs) {
      // What leaves the layer is kept, so that the next one's replay can start from it.
      choice[output].recompute = !problem.activations[output].leaves_layer;
    }
  }
  return choice;
}

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(keel::RecomputeDef{
      .name = "PLUGIN_NAME",
      .summary = "Replays the first layers, whose activations wait longest.",
      .options = {{.name = "layers",
                   .type = keel::OptionType::integer,
                   .fallback = 1,
                   .help = "How many layers are replayed.",
                   .min = 0}},
      .choose = choose,
  });
}
