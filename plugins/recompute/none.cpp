#include <keel/plugin.hpp>

KEEL_PLUGIN(registry) {
  registry.add(keel::RecomputeDef{
      .name = "none",
      .summary = "Keeps everything that backward needs.",
      .choose =
          [](keel::RecomputeProblem const& problem) {
            return keel::RecomputeChoice(problem.activations.size());
          },
  });
}
