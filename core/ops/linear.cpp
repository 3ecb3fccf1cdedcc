#include <fmt/core.h>

#include <keel/gemm.hpp>

#include "ops/rules.hpp"
#include "ops/scratch.hpp"

namespace keel::ops {
namespace {

struct LinearSizes {
  std::int64_t rows, in, out;
};

LinearSizes linear_sizes(OpSite const& site) {
  return {elements(leading_of(site.inputs[0])), elements(features_of(site.inputs[0])),
          elements(features_of(site.outputs[0]))};
}

double linear_flops(OpSite const& site) {
  auto const sizes = linear_sizes(site);
  return 2.0 * static_cast<double>(sizes.rows) * static_cast<double>(sizes.in * sizes.out);
}

/// Of features such as [heads, head_dim] or [3, heads, head_dim], the heads.
int split_dim(std::size_t features) { return features < 2 ? 0 : static_cast<int>(features) - 2; }

Ids build_linear(NodeBuilder& node) {
  auto const& attrs = node.attrs();
  auto const x = cast_to(node, node.inputs()[0], node.precision());
  auto const in = features_of(node.type(x));
  auto out = integers(attrs["features"]);
  if (out.empty() && attrs["weight"].is_null()) {
    throw InputError("linear needs 'features', or a 'weight' to share.");
  }

  int const column = split_dim(out.size());
  int const row = static_cast<int>(out.size()) + split_dim(in.size());
  ParameterSpec spec{.name = "weight", .shape = out.empty() ? Shape{} : joined(out, in)};
  spec.split_hints = {{"column", column}, {"vocab", column}};
  if (!in.empty()) spec.split_hints["row"] = row;
  if (out.size() > 1) spec.even_dims.push_back(column);
  if (in.size() > 1) spec.even_dims.push_back(row);
  auto const y = node.emit("linear", {x, weight(node, spec)}, Value::map({}))[0];
  if (!wanted(attrs, "bias")) return {y};

  out = features_of(node.type(y));
  int const bias_column = split_dim(out.size());
  auto const bias =
      weight(node, {.name = "bias",
                    .shape = out,
                    .role = Role::bias,
                    .init = {Init::Kind::constant, 0},
                    .split_hints = {{"column", bias_column}, {"vocab", bias_column}},
                    .even_dims = out.size() > 1 ? std::vector{bias_column} : std::vector<int>{}});
  return node.emit("add_bias", {y, bias}, Value::map({}));
}

Types infer_linear(OpSite const& site) {
  auto const& x = site.inputs[0];
  auto const& w = site.inputs[1];
  require_same_dtype(x, w);
  auto const in = features_of(x);
  int const out_dims = rank(w) - static_cast<int>(in.size());
  if (out_dims < 1 || slice(w.shape, out_dims, rank(w)) != in) {
    throw InputError(fmt::format(
        "the weight has shape {}, but must be the output's features followed by the input's, {}.",
        to_string(w.shape), to_string(in)));
  }
  return {{x.dtype, joined(leading_of(x), slice(w.shape, 0, out_dims)), x.leading}};
}

std::vector<Split> split_linear(OpSite const& site, int /*degree*/) {
  auto const whole = Placement::replicated();
  int const leading = site.inputs[0].leading;
  int const in = rank(site.inputs[0]) - leading;
  int const out = rank(site.outputs[0]) - leading;
  std::vector<Split> splits;
  for (int dim = 0; dim < leading; ++dim) {
    splits.push_back({{Placement::split(dim), whole}, {Placement::split(dim)}});
  }
  for (int i = 0; i < out; ++i) {
    int const dim = (split_dim(out) + i) % out;
    splits.push_back({{whole, Placement::split(dim)}, {Placement::split(leading + dim)}});
  }
  for (int i = 0; i < in; ++i) {
    int const dim = (split_dim(in) + i) % in;
    splits.push_back(
        {{Placement::split(leading + dim), Placement::split(out + dim)}, {Placement::partial()}});
  }
  return splits;
}

std::int64_t weight_gradient_scratch(OpSite const& site, Target const& target) {
  auto const sizes = linear_sizes(site);
  // A GPU may have the same kernel sum the bias's gradient.
  auto const sums = target.kind == Target::Kind::cuda
                        ? round_up(scratch::row_sum_bytes(sizes.rows, sizes.out), 256)
                        : 0;
  return sums + gemm_scratch_bytes(sizes.out, sizes.in, sizes.rows, target);
}

/// For the product with the weight, or in backward with its transpose.
ScratchRule linear_scratch(bool backward) {
  return [backward](OpSite const& site, Target const& target) {
    auto [rows, read, written] = linear_sizes(site);
    if (backward) std::swap(read, written);
    return gemm_scratch_bytes(rows, written, read, target) +
           decoding_scratch_bytes(site.inputs[1], written, read, target);
  };
}

std::vector<Split> split_bias(OpSite const& site, int /*degree*/) {
  auto const& x = site.inputs[0];
  std::vector<Split> splits;
  for (int dim = 0; dim < rank(x); ++dim) {
    auto const bias = dim < x.leading ? Placement::replicated() : Placement::split(dim - x.leading);
    splits.push_back({{Placement::split(dim), bias}, {Placement::split(dim)}});
  }
  return splits;
}

std::vector<Gradient> bias_gradients(OpSite const& /*site*/) {
  return {{.kernel = "add_bias.gradient",
           .of = {1},
           .fp32 = true,
           .accumulates = true,
           .flops = flops_per_element(1),
           .scratch =
               [](OpSite const& site, Target const& /*target*/) {
                 return scratch::row_sum_bytes(elements(leading_of(site.inputs[0])),
                                               elements(site.inputs[1].shape));
               }},
          {.kernel = "", .of = {0}}};
}

}  // namespace

void add_linear_ops(Registry& registry) {
  registry.add(OpDef{
      .name = "linear",
      .summary = "Multiplies each token's features by a weight matrix.",
      .options = {integers_option("features", 1,
                                  "The output's features, such as 512 or [heads, head_dim]."),
                  {"bias", OptionType::any, false, "true, false, or a tensor to use as the bias."},
                  {"weight", OptionType::text, {}, "A tensor to use instead of a new weight."}},
      .build = build_linear,
      .infer = infer_linear,
      .splits = split_linear,
      .gradients = fixed_gradients(product_gradients(
          "linear", {1}, linear_flops, weight_gradient_scratch, linear_scratch(true))),
      .flops = linear_flops,
      .scratch = linear_scratch(false),
      .position_free = true,
      .weight = AdaptableWeight{.is_product = true, .decodes = true},
      .kernel = {.fused = {{"add_bias", "linear+bias"}}, .padded_rows = true}});

  registry.add(OpDef{.name = "add_bias",
                     .min_inputs = 2,
                     .max_inputs = 2,
                     .infer =
                         [](OpSite const& site) {
                           require_same_dtype(site.inputs[0], site.inputs[1]);
                           require_shape(site.inputs[1], features_of(site.inputs[0]), "the bias");
                           return Types{site.inputs[0]};
                         },
                     .splits = split_bias,
                     .gradients = bias_gradients,
                     .in_place = {{0, 0}},
                     .position_free = true});
}

}  // namespace keel::ops
