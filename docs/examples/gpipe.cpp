// A layout: GPipe (Huang et al., 2018). Each stage runs all its forward passes, then all its
// backward passes. Keel adds the sends and receives, and proves that they cannot deadlock.

#include <keel/plugin.hpp>

namespace {

keel::AxisLayout arrange(keel::LayoutProblem const& problem) {
  auto const units = static_cast<int>(problem.units.size());
  if (units < problem.degree) {
    throw keel::InputError(problem.options["degree"].position(),
                           "the model has only " + std::to_string(units) + " parts to share out.");
  }
  keel::Stages stages;
  for (int unit = 0; unit < units; ++unit) {
    stages.chunk_of_unit.push_back(unit * problem.degree / units);
  }
  for (int stage = 0; stage < problem.degree; ++stage) {
    auto& order = stages.order.emplace_back();
    for (bool const backward : {false, true}) {
      for (int batch = 0; batch < problem.micro_batches; ++batch) {
        order.push_back({.chunk = stage, .micro_batch = batch, .backward = backward});
      }
    }
  }
  return {.stages = stages};
}

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(keel::LayoutDef{
      .name = "gpipe",
      .summary = "A pipeline that fills, then drains.",
      .depth = 10,
      .fills_a_pipeline = true,
      .arrange = arrange,
  });
}
