#include <fmt/core.h>

#include "ops/rules.hpp"
#include "ops/scratch.hpp"

// Both norms work over as many last dimensions as their gain has. A second output holds each row's
// statistics for the backward pass: 1 / deviation, and for layer_norm then the mean.
namespace keel::ops {
namespace {

/// The dimensions that are normalised together.
Shape last_dims(TensorType const& x, std::int64_t dims) {
  if (rank(x) == x.leading) {
    throw InputError(
        fmt::format("the input, of shape {}, has no features to normalise.", to_string(x.shape)));
  }
  if (dims > rank(x) - x.leading) {
    throw InputError(fmt::format("dims is {}, but the input's features are {}.", dims,
                                 to_string(features_of(x))));
  }
  return slice(x.shape, rank(x) - static_cast<int>(dims), rank(x));
}

/// The other dimensions.
Shape rows_of(OpSite const& site) {
  return slice(site.inputs[0].shape, 0, rank(site.inputs[0]) - rank(site.inputs[1]));
}

Ids build_norm(NodeBuilder& node, std::string const& name, bool has_bias) {
  Ids inputs = {cast_to(node, node.inputs()[0], node.precision())};
  auto const width = last_dims(node.type(inputs[0]), node.attrs()["dims"].integer());
  double const neutral = node.attrs()["plus_one"] == true ? 0 : 1;
  if (node.attrs()["gain"] != false) {
    inputs.push_back(weight(node, {"weight", width, Role::norm, {Init::Kind::constant, neutral}}));
  } else if (node.attrs()["weight"].is_null()) {
    inputs.push_back(cast_to(node, filled(node, width, neutral), node.precision()));
  } else {
    throw InputError("it has a 'weight', but 'gain' is false. Remove one.");
  }
  if (has_bias)
    inputs.push_back(weight(node, {"bias", width, Role::bias, {Init::Kind::constant, 0}}));
  return {node.emit(name, inputs, node.attrs())[0]};
}

Types infer_norm(OpSite const& site, std::int64_t statistics) {
  auto const& x = site.inputs[0];
  auto const width = last_dims(x, std::max(rank(site.inputs[1]), 1));
  for (std::size_t i = 1; i < site.inputs.size(); ++i) {
    require_same_dtype(x, site.inputs[i]);
    require_shape(site.inputs[i], width, i == 1 ? "the weight" : "the bias");
  }
  return {x, {DType::f32, joined(rows_of(site), {statistics}), x.leading}};
}

std::vector<Split> split_norm(OpSite const& site, int /*degree*/) {
  std::vector<Split> splits;
  for (int dim = 0; dim < std::ssize(rows_of(site)); ++dim) {
    auto& split = splits.emplace_back(split_all(site, dim));
    std::fill(split.inputs.begin() + 1, split.inputs.end(), Placement::replicated());
  }
  return splits;
}

Gradient parameter_gradient(std::string const& kernel, std::vector<int> const& parameters,
                            std::vector<int> const& saved_inputs,
                            std::vector<int> const& saved_outputs) {
  auto const sums = std::ssize(parameters);
  return {.kernel = kernel,
          .of = parameters,
          .saved_inputs = saved_inputs,
          .saved_outputs = saved_outputs,
          .fp32 = true,
          .accumulates = true,
          .flops = flops_per_element(2 * static_cast<double>(sums)),
          .scratch = [sums](OpSite const& site, Target const& target) {
            return (target.kind == Target::Kind::cuda ? sums : 1) *
                   scratch::row_sum_bytes(elements(rows_of(site)), elements(site.inputs[1].shape));
          }};
}

Gradient input_gradient(std::string const& kernel, std::vector<int> const& saved_inputs,
                        std::vector<int> const& saved_outputs) {
  return {.kernel = kernel,
          .of = {0},
          .saved_inputs = saved_inputs,
          .saved_outputs = saved_outputs,
          .accumulates = true,
          .in_place = {{0, 0}},
          .flops = flops_per_element(6)};
}

std::vector<Gradient> layer_norm_gradients(OpSite const& site) {
  auto const parameters = site.inputs.size() == 3 ? std::vector{1, 2} : std::vector{1};
  return {parameter_gradient("layer_norm.weight_gradient", parameters, {0}, {1}),
          input_gradient("layer_norm.input_gradient", {0, 1}, {1})};
}

/// The next linear saves the output anyway, and the weight can be divided back out of it, so the
/// input need not be kept. fp16 has too little range for that.
std::vector<Gradient> rms_norm_gradients(OpSite const& site) {
  bool const from_input = site.inputs[0].dtype == DType::f16;
  auto const inputs = from_input ? std::vector{1, 0} : std::vector{1};
  auto const outputs = from_input ? std::vector{1} : std::vector{0, 1};
  return {parameter_gradient("rms_norm.weight_gradient", {1}, inputs, outputs),
          input_gradient("rms_norm.input_gradient", inputs, outputs)};
}

Options norm_options(double eps) {
  return {
      number_option("eps", eps, 0, "Added to the variance."),
      integer_option("dims", 1, 1, "How many last dimensions it spans: 2 for all heads together."),
      {"weight", OptionType::text, {}, "A tensor to use instead of a new gain."},
      {"gain", OptionType::boolean, {}, "false leaves the gain out."}};
}

}  // namespace

void add_norm_ops(Registry& registry) {
  auto options = norm_options(1e-5);
  options.push_back(
      {"bias", OptionType::any, true, "true, false, or a tensor to use as the bias."});
  registry.add(
      OpDef{.name = "layer_norm",
            .summary = "Gives the last dimension mean 0 and variance 1, then a gain and a bias.",
            .options = options,
            .build =
                [](NodeBuilder& node) {
                  return build_norm(node, "layer_norm", wanted(node.attrs(), "bias"));
                },
            .infer = [](OpSite const& site) { return infer_norm(site, 2); },
            .splits = split_norm,
            .gradients = layer_norm_gradients,
            .flops = flops_per_element(6),
            .in_place = {{0, 0}},
            .position_free = true});

  options = norm_options(1e-6);
  options.push_back({"plus_one", OptionType::boolean, false, "The gain is 1 + the weight."});
  registry.add(OpDef{.name = "rms_norm",
                     .summary = "Gives the last dimension a mean square of 1, then a gain.",
                     .options = options,
                     .build = [](NodeBuilder& node) { return build_norm(node, "rms_norm", false); },
                     .infer = [](OpSite const& site) { return infer_norm(site, 1); },
                     .splits = split_norm,
                     .gradients = rms_norm_gradients,
                     .flops = flops_per_element(4),
                     .in_place = {{0, 0}},
                     .position_free = true});
}

}  // namespace keel::ops
