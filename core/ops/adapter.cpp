#include <keel/gemm.hpp>
#include <span>

#include "ops/adapter_scratch.hpp"
#include "ops/rules.hpp"

// The two halves of low-rank adapters. Their products are so thin that their time goes into passing
// over the wide activations, so each passes over them once.
namespace keel::ops {
namespace {

std::int64_t tokens_of(TensorType const& type) { return elements(leading_of(type)); }
std::int64_t width_of(TensorType const& type) { return elements(features_of(type)); }

/// The product between a node's first input and its output.
double adapter_flops(OpSite const& site) {
  return 2.0 * static_cast<double>(elements(site.inputs[0].shape)) *
         static_cast<double>(width_of(site.outputs[0]));
}

/// Enough for the product in any of its three orders.
std::int64_t product_scratch(OpSite const& site, Target const& target) {
  auto const tokens = tokens_of(site.inputs[0]);
  auto const in = width_of(site.inputs[0]);
  auto const out = width_of(site.outputs[0]);
  return std::max({gemm_scratch_bytes(tokens, out, in, target),
                   gemm_scratch_bytes(tokens, in, out, target),
                   gemm_scratch_bytes(out, in, tokens, target)});
}

std::int64_t stacked_scratch(OpSite const& site, Target const& target) {
  return scratch::stack_bytes(width_of(site.outputs[0]), width_of(site.inputs[0])) +
         product_scratch(site, target);
}

std::vector<Split> split_adapter(OpSite const& site, int /*degree*/) {
  std::vector<Split> splits;
  for (int dim = 0; dim < site.inputs[0].leading; ++dim) {
    auto& split = splits.emplace_back(split_all(site, dim));
    for (std::size_t i = 0; i < site.inputs.size(); ++i) {
      if (site.inputs[i].leading == 0) split.inputs[i] = Placement::replicated();
    }
  }
  return splits;
}

/// x, then weights of shape [rank, x's features...]. The output has their products side by side.
OpDef stacked_linear() {
  auto const infer = [](OpSite const& site) {
    auto const& x = site.inputs[0];
    std::int64_t width = 0;
    for (auto const& weight : std::span(site.inputs).subspan(1)) {
      require_same_dtype(x, weight);
      require_shape(weight, joined({weight.shape[0]}, features_of(x)), "each weight");
      width += weight.shape[0];
    }
    return Types{{x.dtype, joined(leading_of(x), {width}), x.leading}};
  };
  auto const gradients = [](OpSite const& site) {
    return product_gradients("stacked_linear", operands_from(1, site.inputs.size()), adapter_flops,
                             stacked_scratch, stacked_scratch);
  };
  return {.name = "stacked_linear",
          .min_inputs = 2,
          .max_inputs = most_inputs,
          .infer = infer,
          .splits = split_adapter,
          .gradients = gradients,
          .flops = adapter_flops,
          .scratch = stacked_scratch,
          .position_free = true};
}

/// x, a weight of shape [features..., rank], and what their product is added to.
OpDef add_linear() {
  auto const infer = [](OpSite const& site) {
    auto const& x = site.inputs[0];
    auto const& sum = site.inputs[2];
    require_same_dtype(x, site.inputs[1]);
    require_same_dtype(x, sum);
    require_shape(site.inputs[1], joined(features_of(sum), features_of(x)), "the weight");
    return Types{sum};
  };
  auto const splits = [](OpSite const& site, int degree) {
    auto all = split_adapter(site, degree);
    auto const& sum = site.outputs[0];
    for (int dim = sum.leading; dim < rank(sum); ++dim) {
      all.push_back(
          {{Placement::replicated(), Placement::split(dim - sum.leading), Placement::split(dim)},
           {Placement::split(dim)}});
    }
    return all;
  };
  auto gradients =
      product_gradients("linear", {1}, adapter_flops, product_scratch, product_scratch);
  gradients.push_back({.kernel = "", .of = {2}});
  return {.name = "add_linear",
          .min_inputs = 3,
          .max_inputs = 3,
          .infer = infer,
          .splits = splits,
          .gradients = fixed_gradients(gradients),
          .flops = adapter_flops,
          .scratch = product_scratch,
          .in_place = {{0, 2}},
          .position_free = true};
}

}  // namespace

void add_adapter_ops(Registry& registry) {
  registry.add(stacked_linear());
  registry.add(add_linear());
}

}  // namespace keel::ops
