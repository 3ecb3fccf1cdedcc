#include <keel/plugin.hpp>

KEEL_PLUGIN(registry) {
  using namespace keel;
  registry.add(LayoutDef{
      .name = "context",
      .summary = "Ranks take turns at each example's tokens, and gather its keys and values",
      .depth = 25,
      .arrange =
          [](LayoutProblem const& /*problem*/) {
            return AxisLayout{.scatter_dim = 1, .joins_storage = true};
          },
      .splits_tokens = true,
      .choices = [](TuningProblem const&) { return std::vector{Value::map({})}; },
  });
}
