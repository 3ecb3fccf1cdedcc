#include <fmt/core.h>

#include "base/dtype_named.hpp"
#include "ops/rules.hpp"

namespace keel::ops {
namespace {

OpDef scale() {
  auto op = unary("scale", "Multiplies by a number.", Saved::nothing);
  op.options = {{"factor", OptionType::number, {}, "The number.", true}};
  op.mean_factors = [](OpSite const& site) { return std::vector{site.attrs["factor"].number()}; };
  return op;
}

OpDef dropout() {
  auto op = unary("dropout", "In training, zeroes elements at random and scales up the rest.",
                  Saved::nothing);
  op.options = {required(at_most(1, number_option("rate", {}, 0, "The chance of being zeroed.")))};
  op.build = [](NodeBuilder& node) {
    if (node.attrs()["rate"].number() == 0) return node.inputs();
    return node.emit("dropout", node.inputs(), node.attrs());
  };
  op.takes_places = true;
  op.position_free = false;
  op.shares_starts = [](OpSite const& site) { return site.attrs["rate"].number() == 0; };
  op.splits = [](OpSite const& site, int degree) {
    return with_places(site, split_any_dim(site, degree));
  };
  op.gradients = saving_places(op.gradients);
  return op;
}

OpDef cast() {
  return {.name = "cast",
          .summary = "Converts to another float dtype.",
          .options = {{"dtype",
                       OptionType::text,
                       {},
                       "The dtype; by default the run's precision.",
                       false,
                       {"fp32", "bf16", "fp16"}}},
          .build =
              [](NodeBuilder& node) {
                auto const& name = node.attrs()["dtype"];
                return Ids{cast_to(node, node.inputs()[0],
                                   name.is_null() ? node.precision() : dtype_named(name.text()))};
              },
          .infer =
              [](OpSite const& site) {
                auto type = site.inputs[0];
                require_float(type, "the input");
                type.dtype = dtype_named(site.attrs["dtype"].text());
                require_float(type, "the result");
                return Types{type};
              },
          .splits = split_any_dim,
          .gradients = fixed_gradients({{.kernel = "cast.gradient", .of = {0}, .flops = no_flops}}),
          .flops = no_flops,
          .mean_factors = same_mean,
          .position_free = true};
}

/// The next linear saves the output anyway, and `up` can be divided back out of it. fp16 has too
/// little range for that.
std::vector<Gradient> swiglu_gradients(OpSite const& site) {
  Gradient gradient{.kernel = "swiglu.gradient", .of = {0, 1}, .in_place = {{0, 1}, {1, 0}}};
  if (site.inputs[0].dtype == DType::f16) {
    gradient.saved_inputs = {0, 1};
  } else {
    gradient.saved_inputs = {0};
    gradient.saved_outputs = {0};
  }
  return {gradient};
}

OpDef swiglu() {
  return {.name = "swiglu",
          .summary = "silu(gate) × up.",
          .min_inputs = 2,
          .max_inputs = 2,
          .build = build_in_one_dtype("swiglu"),
          .infer =
              [](OpSite const& site) {
                require_same_dtype(site.inputs[0], site.inputs[1]);
                require_shape(site.inputs[1], site.inputs[0].shape, "the second input");
                return Types{site.inputs[0]};
              },
          .splits = split_any_dim,
          .gradients = swiglu_gradients,
          .in_place = {{0, 1}, {0, 0}},
          .position_free = true};
}

Types infer_clamped_swiglu(OpSite const& site) {
  auto type = site.inputs[0];
  require_float(type, "the input");
  if (rank(type) == type.leading || type.shape.back() != 2) {
    throw InputError(fmt::format(
        "the input must end in pairs, but is {}. Give its linear 'features: [width, 2]'.",
        to_string(type.shape)));
  }
  type.shape.pop_back();
  return {type};
}

OpDef clamped_swiglu() {
  return {
      .name = "clamped_swiglu",
      .summary = "Of pairs (gate, up): gate × sigmoid(alpha × gate) × (up + 1), within a limit.",
      .options = {number_option("limit", 7.0, 0, "Caps the gate, and `up` on both sides."),
                  number_option("alpha", 1.702, 0, "The steepness of the sigmoid.")},
      .infer = infer_clamped_swiglu,
      .splits = [](OpSite const& site,
                   int /*degree*/) { return split_first(site, rank(site.outputs[0])); },
      .gradients = fixed_gradients({{.kernel = "clamped_swiglu.gradient",
                                     .of = {0},
                                     .saved_inputs = {0},
                                     .in_place = {{0, 1}}}}),
      .position_free = true};
}

}  // namespace

void add_elementwise_ops(Registry& registry) {
  registry.add(unary("relu", "max(x, 0).", Saved::output));
  registry.add(unary("relu2", "max(x, 0) squared.", Saved::output));
  registry.add(unary("gelu", "GELU, by the error function.", Saved::input));
  registry.add(unary("gelu_tanh", "GELU, in the tanh form that GPT-2 uses.", Saved::input));
  registry.add(unary("quick_gelu", "x × sigmoid(1.702 x).", Saved::input));
  registry.add(unary("silu", "x × sigmoid(x).", Saved::input));
  registry.add(unary("tanh", "The hyperbolic tangent.", Saved::output));
  registry.add(unary("sigmoid", "1 / (1 + exp(-x)).", Saved::output));
  registry.add(scale());
  registry.add(dropout());
  registry.add(cast());
  registry.add(swiglu());
  registry.add(clamped_swiglu());
}

}  // namespace keel::ops
