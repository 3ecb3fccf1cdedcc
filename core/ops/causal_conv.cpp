#include <fmt/core.h>

#include <keel/places.hpp>

#include "ops/rules.hpp"
#include "ops/scratch.hpp"

// The weight is [features..., width]. Its last entries are for the token itself, as in PyTorch.
namespace keel::ops {
namespace {

/// The weight holds gains for each feature by itself, and is no matrix for Muon to orthogonalise.
Ids build_conv(NodeBuilder& node) {
  auto const x = cast_to(node, node.inputs()[0], node.precision());
  auto const type = node.type(x);
  if (type.leading != 2 || rank(type) == 2) {
    throw InputError(fmt::format("the input must be [batch, seq, features...], but is {}.",
                                 to_string(type.shape)));
  }
  auto const features = features_of(type);
  auto const filters =
      weight(node, {"weight", joined(features, {node.attrs()["width"].integer()}), Role::norm});
  auto const y = node.emit("causal_conv", {x, filters}, Value::map({}))[0];
  if (!wanted(node.attrs(), "bias")) return {y};
  auto const bias = weight(node, {"bias", features, Role::bias, {Init::Kind::constant, 0}});
  return node.emit("add_bias", {y, bias}, Value::map({}));
}

std::int64_t conv_width(OpSite const& site) { return site.inputs[1].shape.back(); }

std::vector<Split> split_conv(OpSite const& site, int /*degree*/) {
  bool const is_sampling = find_operand(site.attrs, site.inputs.size(), "recent").has_value();
  std::vector<Split> splits;
  for (int dim = 0; dim < (is_sampling ? 1 : rank(site.inputs[0])); ++dim) {
    if (dim == 1) continue;
    auto const filters = dim == 0 ? Placement::replicated() : Placement::split(dim - 2);
    splits.push_back({{Placement::split(dim), filters}, {Placement::split(dim)}});
  }
  return with_places(site, splits);
}

double conv_flops(OpSite const& site) {
  return 2 * static_cast<double>(elements(site.inputs[0].shape) * conv_width(site));
}

/// The weight in fp32, lag by lag.
std::int64_t conv_scratch(OpSite const& site, Target const& /*target*/) {
  return elements(site.inputs[1].shape) * 4;
}

std::int64_t conv_weight_scratch(OpSite const& site, Target const& /*target*/) {
  return scratch::row_sum_bytes(elements(leading_of(site.inputs[0])),
                                elements(site.inputs[1].shape));
}

KernelChoice two_launches(OpSite const& /*site*/, Target const& /*target*/) {
  return {.launches = 2};
}

std::vector<Gradient> conv_gradients(OpSite const& /*site*/) {
  return {{.kernel = "causal_conv.weight_gradient",
           .of = {1},
           .saved_inputs = {0},
           .fp32 = true,
           .accumulates = true,
           .flops = conv_flops,
           .scratch = conv_weight_scratch,
           .choose = two_launches},
          {.kernel = "causal_conv.input_gradient",
           .of = {0},
           .saved_inputs = {1},
           .flops = conv_flops,
           .scratch = conv_scratch,
           .choose = two_launches}};
}

/// The last inputs, each in the row that its position gives modulo the width.
std::vector<MixerState> recent_inputs(OpSite const& site, std::int64_t /*length*/) {
  auto const& x = site.inputs[0];
  return {{"recent", {x.dtype, joined({conv_width(site)}, features_of(x))}}};
}

}  // namespace

void add_causal_conv_op(Registry& registry) {
  registry.add(OpDef{
      .name = "causal_conv",
      .summary = "Weighs each feature of a token and of those just before it, feature by feature.",
      .options = {integer_option("width", 4, 1, "How many tokens it sees, the token included."),
                  {"bias", OptionType::any, false, "true, false, or a tensor to use as the bias."}},
      .build = build_conv,
      .infer = [](OpSite const& site) { return Types{site.inputs[0]}; },
      .splits = split_conv,
      .gradients = saving_places(conv_gradients),
      .flops = conv_flops,
      .scratch = conv_scratch,
      .mixer = Mixer{.state = recent_inputs, .takes_slots = true},
      .shares_starts = always,
      .kernel = {.choose = two_launches}});
}

}  // namespace keel::ops
