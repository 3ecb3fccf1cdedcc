#include <fmt/core.h>

#include <keel/gemm.hpp>

#include "ops/expert_scratch.hpp"
#include "ops/rules.hpp"

// Rows stay in the order of their tokens, as [batch, seq, active, features], and only the kernels
// sort them by expert. So no shape depends on the routing, and any op or layout may take them.
// The operands are the input, the weight, the choices and perhaps the gates.
namespace keel::ops {
namespace {

bool has_gates(OpSite const& site) { return site.inputs.size() == 4; }

/// The rows of one expert's matrix.
std::int64_t outputs_of(TensorType const& w) { return elements(slice(w.shape, 1, rank(w) - 1)); }

/// Each choice's row of a table, added up by the gates if there are any.
TensorId chosen_biases(NodeBuilder& node, Ids const& inputs, ParameterSpec spec) {
  spec.name = "bias";
  spec.shape.pop_back();
  spec.role = Role::bias;
  spec.init = {Init::Kind::constant, 0};
  spec.split_hints.erase("row");
  auto const reshaped = [&](TensorId tensor, Shape const& shape) {
    if (node.type(tensor).shape == shape) return tensor;
    return node.emit("reshape", {tensor},
                     Value::map({{"shape", Value::list({shape.begin(), shape.end()})}}))[0];
  };
  auto const features = slice(spec.shape, 1, static_cast<int>(spec.shape.size()));
  auto const table = reshaped(weight(node, spec), {spec.experts, elements(features)});
  auto const rows = node.emit("embedding", {inputs[2], table}, Value::map({}))[0];
  if (inputs.size() == 4) return node.emit("combine", {rows, inputs[3]}, Value::map({}))[0];
  return reshaped(rows, joined(node.type(inputs[2]).shape, features));
}

Ids build(NodeBuilder& node) {
  auto const& attrs = node.attrs();
  auto inputs = node.inputs();
  inputs[0] = cast_to(node, inputs[0], node.precision());
  if (inputs.size() == 3) inputs[2] = cast_to(node, inputs[2], DType::f32);
  auto const experts = attrs["experts"].integer();
  auto const features = integers(attrs["features"]);
  if (features.empty() || (features.size() > 1 && inputs.size() == 3))
    throw InputError("'features' must be one size, or without gates a list of them.");
  ParameterSpec const spec{
      .name = "weight",
      .shape = joined(joined({experts}, features), {node.type(inputs[0]).shape.back()}),
      .split_hints = {{"column", 1}, {"row", static_cast<int>(features.size()) + 1}},
      .experts = experts,
      .active_experts = node.type(inputs[1]).shape.back()};
  inputs.insert(inputs.begin() + 1, weight(node, spec));
  auto const y = node.emit("grouped_linear", inputs, Value::map({}))[0];
  if (!wanted(attrs, "bias")) return {y};
  return node.emit("add", {y, chosen_biases(node, inputs, spec)}, Value::map({}));
}

Types infer_grouped(OpSite const& site) {
  auto const& x = site.inputs[0];
  auto const& w = site.inputs[1];
  auto const& choices = site.inputs[2];
  require_same_dtype(x, w);
  require_choices(choices);
  if (has_gates(site)) require_shape(site.inputs[3], choices.shape, "the gates");
  auto const rows = slice(x.shape, 0, rank(x) - 1);
  if (x.leading != choices.leading || (rows != choices.shape && rows != leading_of(choices))) {
    throw InputError(fmt::format(
        "the input is {}, but must have a row of features for each token or each choice of {}.",
        to_string(x.shape), to_string(choices.shape)));
  }
  return {{x.dtype,
           joined(has_gates(site) ? leading_of(choices) : choices.shape,
                  slice(w.shape, 1, rank(w) - 1)),
           x.leading}};
}

std::vector<Split> split_grouped(OpSite const& site, int /*degree*/) {
  auto const whole = Placement::replicated();
  auto const on = Placement::split;
  std::vector<Split> all;
  for (int dim = 0; dim < site.inputs[0].leading; ++dim)
    all.push_back({{on(dim), whole, on(dim), on(dim)}, {on(dim)}});
  int const columns = rank(site.inputs[1]) - 1;
  all.push_back({{whole, on(1), whole, whole}, {on(rank(site.outputs[0]) - columns + 1)}});
  all.push_back(
      {{on(rank(site.inputs[0]) - 1), on(columns), whole, whole}, {Placement::partial()}});
  for (auto& split : all) split.inputs.resize(site.inputs.size());
  return all;
}

double grouped_flops(OpSite const& site) {
  auto const& w = site.inputs[1];
  return 2.0 * static_cast<double>(elements(site.inputs[2].shape)) *
         static_cast<double>(outputs_of(w) * w.shape.back());
}

enum class Product { forward, input_gradient, weight_gradient };

using scratch::ExpertScratch;

ExpertScratch::Sizes expert_sizes(OpSite const& site, Product product, Target const& target) {
  auto const& w = site.inputs[1];
  auto const& choices = site.inputs[2];
  bool const forward = product == Product::forward;
  bool const of_weights = product == Product::weight_gradient;
  auto const& result = forward ? site.outputs[0] : site.inputs[0];
  return {.tokens = elements(leading_of(choices)),
          .active = choices.shape.back(),
          .experts = w.shape[0],
          .read = forward ? w.shape.back() : outputs_of(w),
          .written = forward ? outputs_of(w) : w.shape.back(),
          .dtype = result.dtype,
          .by_token = !of_weights && rank(result) == rank(choices),
          .of_weights = of_weights,
          .target = target.kind,
          .is_encoded = site.inputs[1].encoding != Encoding::plain};
}

ScratchRule scratch_for(Product product) {
  return [product](OpSite const& site, Target const& target) {
    auto const sizes = expert_sizes(site, product, target);
    auto const bytes = [&](ExpertScratch const& room) {
      auto const pass = room.pass + room.tile - 1;
      return room.product + (sizes.of_weights
                                 ? gemm_scratch_bytes(sizes.read, sizes.written, pass, target)
                                 : gemm_scratch_bytes(pass, sizes.written, sizes.read, target));
    };
    // The kernel does without tiles if this GPU's cuBLAS turns out to fail its trial.
    return std::max(bytes({sizes, false}), bytes({sizes, sizes.suits_tiles()})) +
           decoding_scratch_bytes(site.inputs[1], sizes.written, sizes.read, target);
  };
}

/// For loads of up to about eight times the mean.
ChoiceRule launches_for(Product product) {
  return [product](OpSite const& site, Target const& target) {
    auto const sizes = expert_sizes(site, product, target);
    ExpertScratch const room(sizes, sizes.suits_tiles());
    constexpr std::int64_t sort = 2;
    if (room.tile == 1) {
      auto const passes = sizes.experts * ceil_div(room.rows, sizes.experts * room.pass);
      return KernelChoice{.launches = sort + 1 + passes * (sizes.of_weights ? 2 : 3),
                          .host_waits = 1};
    }
    auto const passes = ceil_div(room.rows, room.pass);
    if (!sizes.of_weights) return KernelChoice{.launches = sort + 3 * passes};
    // A copy to the host and a clearing; then for each pass a gather, and five lengths of run.
    return KernelChoice{.launches = sort + 2 + 6 * passes, .host_waits = 1};
  };
}

std::vector<Gradient> grouped_gradients(OpSite const& site) {
  auto gradients =
      product_gradients("grouped_linear", {1}, grouped_flops, scratch_for(Product::weight_gradient),
                        scratch_for(Product::input_gradient));
  auto& of_weight = gradients[0];
  auto& of_input = gradients[1];
  of_weight.choose = launches_for(Product::weight_gradient);
  of_input.choose = launches_for(Product::input_gradient);
  for (auto& gradient : gradients) gradient.saved_inputs.push_back(2);
  if (has_gates(site)) {
    of_weight.saved_inputs = {0, 2, 3};
    of_input.saved_inputs = {1, 2, 3, 0};
    of_input.of = {0, 3};
    of_input.accumulates = false;
  }
  return gradients;
}

}  // namespace

void add_grouped_linear_op(Registry& registry) {
  registry.add(OpDef{
      .name = "grouped_linear",
      .summary = "A linear with the weight of each choice's expert. Given gates too, it combines.",
      .options = {required(integer_option("experts", {}, 1, "How many there are.")),
                  required(integers_option(
                      "features", 1,
                      "An expert's output. Ranks split the first of several sizes.")),
                  {"bias", OptionType::any, {}, "true, or a tensor with a bias for each expert."}},
      .min_inputs = 2,
      .max_inputs = 3,
      .build = build,
      .infer = infer_grouped,
      .splits = split_grouped,
      .gradients = grouped_gradients,
      .flops = grouped_flops,
      .scratch = scratch_for(Product::forward),
      .index_limit = [](OpSite const& site) { return site.inputs[1].shape[0]; },
      .position_free = true,
      .weight = AdaptableWeight{.is_product = true, .decodes = true},
      .kernel = {.choose = launches_for(Product::forward)}});
}

}  // namespace keel::ops
