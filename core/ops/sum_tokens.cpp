#include <fmt/core.h>

#include "ops/rules.hpp"

namespace keel::ops {
namespace {

Types infer_sum_tokens(OpSite const& site) {
  auto const& x = site.inputs[0];
  require_float(x, "the first input");
  if (x.leading != 2) {
    throw InputError(
        fmt::format("the first input must be [batch, seq, ...], but is {}.", to_string(x.shape)));
  }
  require_int(site.inputs[1], "the groups");
  require_shape(site.inputs[1], leading_of(x), "the groups");
  return {{DType::f32, joined({x.shape[0], site.attrs["groups"].integer()}, features_of(x)), 1}};
}

std::vector<Split> split_sum_tokens(OpSite const& site, int /*degree*/) {
  std::vector splits = {split_all(site, 0), split_all(site, 1)};
  splits.back().outputs = {Placement::partial()};
  for (int dim = 2; dim < rank(site.inputs[0]); ++dim) {
    auto& inputs = splits.emplace_back(split_all(site, dim)).inputs;
    std::fill(inputs.begin() + 1, inputs.end(), Placement::replicated());
  }
  return splits;
}

}  // namespace

void add_sum_tokens_op(Registry& registry) {
  registry.add(OpDef{
      .name = "sum_tokens",
      .summary = "Sums each example's tokens by their groups, in fp32. A group of -100 is none.",
      .options = {integer_option("groups", 1, 1, "How many an example has.")},
      .min_inputs = 2,
      .max_inputs = 2,
      .infer = infer_sum_tokens,
      .splits = split_sum_tokens,
      .gradients = saving_places(
          fixed_gradients({{.kernel = "sum_tokens.gradient", .of = {0}, .saved_inputs = {1}}})),
      .flops = flops_per_element(1),
      .reducer = Reducer{.marks_input = 1}});
}

}  // namespace keel::ops
