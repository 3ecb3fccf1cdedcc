#include <keel/plugin.hpp>

// Gives each output of a linear a trained gain, as IA3 does: y = gain * (W x).

namespace {

// Keel finds the new nodes' gradients, and splits them under any layout.
void apply(keel::GraphRewriter& rewriter, keel::TransformSite const& site) {
  auto const targets = site.weights_named_by("targets");
  for (auto const& node : rewriter.take_nodes()) {
    auto const target = targets.find(keel::weight_of(node));
    if (target == targets.end() || !node.op->weight->is_product || target->second.experts > 0) {
      rewriter.keep(node);
      continue;
    }
    auto const product = rewriter.keep_as_base(node);
    auto const y = rewriter.type(product);
    keel::Shape const features(y.shape.begin() + y.leading, y.shape.end());
    auto const gain =
        rewriter.add_parameter({rewriter.name(target->first) + ".PLUGIN_NAME", {y.dtype, features}},
                               {.role = keel::Role::norm, .init = {keel::Init::Kind::constant, 1}});
    rewriter.replace(node, "/PLUGIN_NAME", "multiply", {product, gain});
  }
}

// An export holds the plain model, with each gain inside its row of the weight.
keel::RowMerge merge(keel::MergeSite const& site) {
  auto const gains = site.trained(site.name + ".PLUGIN_NAME");
  if (gains.empty()) return {};
  return [gains](std::int64_t row, std::span<float> values) {
    for (float& value : values) value *= gains[row];
  };
}

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(keel::TransformDef{
      .name = "PLUGIN_NAME",
      .summary = "Trains a gain for each output of some linears.",
      .options = {{.name = "targets",
                   .type = keel::OptionType::texts,
                   .help = "Patterns of linears. Default: all inside the repeated blocks."}},
      .apply = apply,
      .merge = merge,
  });
}
