#include "ops/rules.hpp"

namespace keel::ops {
namespace {

Types infer_entropy(OpSite const& site) {
  auto const& logits = site.inputs[0];
  require_float(logits, "the input");
  if (rank(logits) == logits.leading) throw InputError("the logits have no dimension of classes.");
  return {{DType::f32, slice(logits.shape, 0, rank(logits) - 1), logits.leading}};
}

}  // namespace

void add_entropy_op(Registry& registry) {
  registry.add(
      OpDef{.name = "entropy",
            .summary = "The entropy of the softmax of logits, as a metric: no gradient flows.",
            .infer = infer_entropy,
            .splits = [](OpSite const& site,
                         int /*degree*/) { return split_first(site, rank(site.inputs[0]) - 1); },
            .flops = flops_per_element(6),
            .position_free = true,
            .kernel = {.padded_rows = true}});
}

}  // namespace keel::ops
