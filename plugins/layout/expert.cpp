#include <keel/plugin.hpp>

// Each rank holds a slice of every expert's width, not some whole experts. So it has the same work
// and memory whatever the router does, and the messages have sizes that the plan knows: the tokens
// are gathered before the experts, and their partial sums scattered after them.
namespace {

using namespace keel;

AxisLayout arrange_expert(LayoutProblem const& problem) {
  AxisLayout layout{.scatter_dim = 0, .joins_storage = true};
  for (auto const& tensor : problem.tensors) {
    if (tensor.experts > 0 && tensor.split_hint >= 0)
      layout.placements[tensor.name] = Placement::split(tensor.split_hint);
  }
  if (problem.degree > 1 && layout.placements.empty()) {
    throw InputError(problem.options["degree"].position(),
                     "parallel.expert has nothing to split: the model has no grouped_linear with "
                     "`split: column` or `split: row`. For a dense model, use parallel.data.");
  }
  return layout;
}

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(LayoutDef{
      .name = "expert",
      .summary = "Each rank takes its own examples, and holds a slice of every expert",
      .depth = 25,
      .splits_batch = true,
      .arrange = arrange_expert,
      .choices = [](TuningProblem const&) { return std::vector{Value::map({})}; },
  });
}
