#include <keel/plugin.hpp>

namespace {

// Says how tensors lie over this layout's own mesh axis; those left out are replicated. Keel
// infers the other placements and the collectives, and composes the axis with the others.
keel::AxisLayout arrange(keel::LayoutProblem const& problem) {
  keel::AxisLayout layout;
  for (auto const& tensor : problem.tensors) {
    bool const large = keel::bytes(tensor.type) >= problem.options["least"].integer();
    if (tensor.is_parameter && tensor.split_hint >= 0 && large) {
      layout.placements[tensor.name] = keel::Placement::split(tensor.split_hint);
    }
  }
  return layout;
}

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(keel::LayoutDef{
      .name = "PLUGIN_NAME",
      .summary = "Splits the larger weights as the model file suggests.",
      .options = {{.name = "least",
                   .type = keel::OptionType::bytes,
                   .fallback = 8192,
                   .help = "Smaller weights are replicated."}},
      .arrange = arrange,
  });
}
