#include <keel/plugin.hpp>
#include <keel/transform.hpp>
#include <set>

namespace {

using namespace keel;

void quantize(GraphRewriter& rewriter, TransformSite const& site) {
  auto& graph = rewriter.graph();
  std::set<TensorId> multiplied;
  for (auto const& node : graph.nodes) {
    auto const& weight = node.op->weight;
    if (node.layer >= 0 && weight && weight->is_product)
      multiplied.insert(node.inputs[weight->input]);
  }
  bool found = false;
  for (auto const& parameter : graph.parameters) {
    bool const is_base = parameter.transform.empty() && !site.is_fresh(parameter);
    if (!is_base || parameter.role != Role::matrix || !multiplied.contains(parameter.tensor))
      continue;
    graph.tensors[parameter.tensor].type.encoding = Encoding::nf4;
    found = true;
  }
  if (!found) {
    throw InputError(site.options.position(),
                     "model.quantize has no matrix to quantise: it takes those of the linears in "
                     "repeated blocks, unless they are fresh. Remove the key.");
  }
}

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(TransformDef{
      .name = "quantize",
      .summary = "Keeps the blocks' frozen matrices in 4 bits.",
      .options = {{.name = "format",
                   .type = OptionType::text,
                   .help = "How the blocks' frozen matrices are stored.",
                   .choices = {"nf4"}}},
      .apply = quantize,
      // A checkpoint gives the values that the run computed with.
      .merge = [](MergeSite const&) { return RowMerge(); },
      .order = 100,
      .takes_plain_value = true,
  });
}
