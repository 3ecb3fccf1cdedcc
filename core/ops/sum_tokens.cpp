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

/// A mask's tokens are its group 1.
Ids build_mean_tokens(NodeBuilder& node) {
  auto const x = node.inputs()[0];
  auto const mask = node.inputs()[1];
  auto const emit = [&](char const* op, Ids const& inputs, Value::Map const& attrs = {}) {
    return node.emit(op, inputs, Value::map(attrs))[0];
  };
  auto const sum_of = [&](TensorId values) {
    return emit("select", {emit("sum_tokens", {values, mask}, {{"groups", 2}})},
                {{"axis", 1}, {"index", 1}});
  };
  require_int(node.type(mask), "the mask");
  auto const sum = sum_of(x);
  if (rank(node.type(x)) != 3) {
    throw InputError(fmt::format("the first input must be [batch, seq, width], but is {}.",
                                 to_string(node.type(x).shape)));
  }
  auto const count = sum_of(emit("embedding", {mask, filled(node, {2, 1}, 1)}));
  // Too little to change a count, but an example of padding alone then has a mean of 0.
  auto const nonzero = emit("add", {count, filled(node, {1}, 0x1p-30)});
  return {emit("multiply", {sum, emit("reciprocal", {nonzero})})};
}

}  // namespace

void add_sum_tokens_op(Registry& registry) {
  registry.add(OpDef{.name = "mean_tokens",
                     .summary = "Averages each example's tokens whose mask is 1, in fp32.",
                     .min_inputs = 2,
                     .max_inputs = 2,
                     .build = build_mean_tokens});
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
