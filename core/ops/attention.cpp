#include <fmt/core.h>

#include <numeric>

#include "ops/rules.hpp"
#include "ops/scratch.hpp"

namespace keel::ops {
namespace {

/// Whether q, k and v come as one tensor. A mask may follow either form.
bool is_packed(OpSite const& site) { return site.inputs.size() < 3; }
int float_inputs(OpSite const& site) { return is_packed(site) ? 1 : 3; }
bool has_mask(OpSite const& site) { return site.inputs.size() % 2 == 0; }

scratch::AttentionSizes sizes_of(OpSite const& site) {
  auto const& q = site.inputs[0].shape;
  if (is_packed(site)) return {q[0], q[1], q[1], q[3], q[3], q[4]};
  auto const& k = site.inputs[1].shape;
  return {q[0], q[1], k[1], q[2], k[2], q[3]};
}

void check_operands(OpSite const& site) {
  auto const& q = site.inputs[0];
  require_float(q, "the first input");
  if (is_packed(site)) {
    if (rank(q) != 5 || q.shape[2] != 3 || q.leading == 0) {
      throw InputError(
          fmt::format("attention takes q, k and v, or one tensor of shape [batch, seq, 3, "
                      "heads, head_dim], but the input is {}.",
                      to_string(q.shape)));
    }
    return;
  }
  for (int i = 0; i < 3; ++i) {
    auto const& input = site.inputs[i];
    require_same_dtype(q, input);
    if (rank(input) != 4 || input.leading == 0) {
      throw InputError(
          fmt::format("{} must be [batch, seq, heads, head_dim], but is {}. Give its "
                      "linear 'features: [heads, head_dim]'.",
                      "qkv"[i], to_string(input.shape)));
    }
  }
  auto const sizes = sizes_of(site);
  Shape const kv = {sizes.batch, site.attrs["causal"].boolean() ? sizes.queries : sizes.keys,
                    sizes.kv_heads, sizes.head_dim};
  require_shape(site.inputs[1], kv, "k");
  require_shape(site.inputs[2], kv, "v");
  if (sizes.heads % sizes.kv_heads != 0) {
    throw InputError(fmt::format(
        "{0} query heads cannot share {1} key and value heads ({0} / {1} is not whole).",
        sizes.heads, sizes.kv_heads));
  }
}

/// The second output is the log of each query's softmax denominator, for the backward pass.
Types infer_attention(OpSite const& site) {
  check_operands(site);
  auto const sizes = sizes_of(site);
  if (has_mask(site)) {
    require_int(site.inputs.back(), "the mask");
    require_shape(site.inputs.back(), {sizes.batch, sizes.keys}, "the mask");
  }
  return {{site.inputs[0].dtype, {sizes.batch, sizes.queries, sizes.heads, sizes.head_dim}, 2},
          {DType::f32, {sizes.batch, sizes.heads, sizes.queries}, 1}};
}

std::vector<Split> split_attention(OpSite const& site, int degree) {
  std::vector splits = {split_all(site, 0)};
  if (sizes_of(site).kv_heads % degree == 0) {
    auto& split = splits.emplace_back(split_all(site, is_packed(site) ? 3 : 2));
    if (has_mask(site)) split.inputs.back() = Placement::replicated();
    split.outputs = {Placement::split(2), Placement::split(1)};
  }
  return splits;
}

double attention_flops(OpSite const& site) {
  return (site.attrs["causal"].boolean() ? 2.0 : 4.0) * static_cast<double>(sizes_of(site).keys) *
         static_cast<double>(elements(site.outputs[0].shape));
}

ScratchRule attention_scratch(bool backward) {
  return [backward](OpSite const& site, Target const& target) {
    return scratch::attention_bytes(sizes_of(site), site.inputs[0].dtype, backward, target);
  };
}

std::vector<Gradient> attention_gradients(OpSite const& site) {
  std::vector<int> inputs(site.inputs.size());
  std::iota(inputs.begin(), inputs.end(), 0);
  return {{.kernel = "attention.gradient",
           .of = {inputs.begin(), inputs.begin() + float_inputs(site)},
           .saved_inputs = inputs,
           .saved_outputs = {0, 1},
           .flops = [](OpSite const& local) { return 2 * attention_flops(local); },
           .scratch = attention_scratch(true)}};
}

}  // namespace

void add_attention_op(Registry& registry) {
  registry.add(OpDef{
      .name = "attention",
      .summary =
          "Softmax attention over q, k and v or one packed tensor, then an optional key mask.",
      .options = {{"causal", OptionType::boolean, false, "A token sees no later one."},
                  {"scale",
                   OptionType::number,
                   {},
                   "Multiplies the scores; by default 1 / sqrt(head_dim)."},
                  {.name = "dropout",
                   .type = OptionType::number,
                   .fallback = 0.0,
                   .help = "In training, the chance that a probability is zeroed.",
                   .min = 0,
                   .max = 1}},
      .max_inputs = 4,
      .build = build_in_one_dtype("attention"),
      .infer = infer_attention,
      .splits = split_attention,
      .gradients = attention_gradients,
      .flops = attention_flops,
      .scratch = attention_scratch(false)});
}

}  // namespace keel::ops
