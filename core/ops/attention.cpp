#include <fmt/core.h>

#include <keel/places.hpp>

#include "ops/fused_attention.hpp"
#include "ops/rules.hpp"
#include "ops/scratch.hpp"

namespace keel::ops {
namespace {

/// q, k and v, or one tensor that holds all three.
int float_inputs(OpSite const& site) {
  return static_cast<int>(required_operands(site.attrs, site.inputs.size()));
}
bool is_packed(OpSite const& site) { return float_inputs(site) == 1; }

std::optional<std::size_t> mask_of(OpSite const& site) {
  return find_operand(site.attrs, site.inputs.size(), "mask");
}

std::optional<std::size_t> sinks_of(OpSite const& site) {
  return find_operand(site.attrs, site.inputs.size(), "sinks");
}

std::int64_t value_dim_of(OpSite const& site) {
  return site.inputs[is_packed(site) ? 0 : 2].shape.back();
}

std::int64_t window_of(OpSite const& site) {
  return site.attrs["window"].is_null() ? 0 : site.attrs["window"].integer();
}

scratch::AttentionSizes sizes_of(OpSite const& site) {
  auto const& q = site.inputs[0].shape;
  auto const longest = padded_length(site.attrs, 0);
  if (find_operand(site.attrs, site.inputs.size(), "key_cache")) {
    auto const& out = site.outputs[0].shape;
    return {q[0], q[1], longest, out[2], out[2], q.back(), longest, true};
  }
  if (is_packed(site)) return {q[0], q[1], q[1], q[3], q[3], q[4], longest};
  auto const& k = site.inputs[1].shape;
  return {q[0], q[1], k[1], q[2], k[2], q[3], longest};
}

void check_operands(OpSite const& site) {
  auto const& q = site.inputs[0];
  require_float(q, "the first input");
  if (!is_packed(site) && float_inputs(site) != 3)
    require_int(site.inputs[float_inputs(site) - 1], "the mask");
  if (float_inputs(site) == 2) throw InputError("attention takes only one mask.");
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
  bool const is_self_attention =
      site.attrs["causal"].boolean() || window_of(site) > 0 || has_places(site.attrs);
  Shape const kv = {sizes.batch, is_self_attention ? sizes.queries : sizes.keys, sizes.kv_heads,
                    sizes.head_dim};
  require_shape(site.inputs[1], kv, "k");
  auto const value_dim = std::min(value_dim_of(site), sizes.head_dim);
  require_shape(site.inputs[2], joined(slice(kv, 0, 3), {value_dim}), "v");
  if (sizes.heads % sizes.kv_heads != 0) {
    throw InputError(fmt::format(
        "{0} query heads cannot share {1} key and value heads ({0} / {1} is not whole).",
        sizes.heads, sizes.kv_heads));
  }
}

/// The sinks are named here, since no dtype tells them from the values.
Ids build_attention(NodeBuilder& node) {
  auto inputs = in_one_dtype(node);
  auto attrs = node.attrs();
  auto const q = node.type(inputs[0]);
  if (wanted(attrs, "sinks") && rank(q) > 1) {
    if (inputs.size() > 1 && node.type(inputs.back()).dtype == DType::i32)
      attrs = with_operand(attrs, "mask");
    auto const sinks =
        weight(node, {"sinks", {q.shape[rank(q) - 2]}, Role::bias, {Init::Kind::constant, 0}});
    inputs.push_back(cast_to(node, sinks, q.dtype));
    attrs = with_operand(attrs, "sinks");
  }
  return {node.emit("attention", inputs, attrs)[0]};
}

/// The second output is the log of each query's softmax denominator, for the backward pass.
Types infer_attention(OpSite const& site) {
  check_operands(site);
  auto const sizes = sizes_of(site);
  if (auto const mask = mask_of(site))
    require_shape(site.inputs[*mask], {sizes.batch, sizes.keys}, "the mask");
  return {{site.inputs[0].dtype, {sizes.batch, sizes.queries, sizes.heads, value_dim_of(site)}, 2},
          {DType::f32, {sizes.batch, sizes.queries, sizes.heads}, 2}};
}

std::vector<Split> split_attention(OpSite const& site, int degree) {
  std::vector splits = {split_all(site, 0)};
  auto const sinks = sinks_of(site);
  if (sinks) splits[0].inputs[*sinks] = Placement::replicated();
  if (sizes_of(site).kv_heads % degree == 0) {
    auto& split = splits.emplace_back(split_all(site, 2));
    if (is_packed(site)) split.inputs[0] = Placement::split(3);
    if (auto const mask = mask_of(site)) split.inputs[*mask] = Placement::replicated();
    if (sinks) split.inputs[*sinks] = Placement::split(0);
  }
  // Each rank's own queries, against all keys.
  if (!site.attrs["stripes"].is_null() && !is_packed(site)) {
    auto& split = splits.emplace_back(split_all(site, 1));
    std::fill(split.inputs.begin() + 1, split.inputs.end(), Placement::replicated());
  }
  return with_places(site, splits);
}

/// Only the scores that a query sees count: a triangle or a band, on one side of it or on both.
double attention_flops(OpSite const& site) {
  auto const keys = sizes_of(site).keys;
  auto const length = static_cast<double>(std::min(keys, padded_length(site.attrs, keys)));
  auto const window = static_cast<double>(window_of(site));
  double const one_side =
      window > 0 && window < length ? window - window * window / (2 * length) : length / 2;
  auto const widths = site.inputs[0].shape.back() + value_dim_of(site);
  return (site.attrs["causal"].boolean() ? 2 : 4) * one_side *
         static_cast<double>(elements(site.outputs[1].shape) * widths);
}

fused::Problem problem_of(OpSite const& site, Target const& target, bool backward) {
  auto const sizes = sizes_of(site);
  auto const& stripes = site.attrs["stripes"];
  return {.dtype = site.inputs[0].dtype,
          .batch = sizes.batch,
          .queries = sizes.queries,
          .keys = sizes.keys,
          .heads = sizes.heads,
          .kv_heads = sizes.kv_heads,
          .head_dim = sizes.head_dim,
          .longest_document = sizes.longest,
          .scale = site.attrs["scale"].is_null() ? 1 : site.attrs["scale"].number(),
          .causal = site.attrs["causal"].boolean(),
          .windowed = window_of(site) > 0,
          .masked = mask_of(site).has_value(),
          .stripes = stripes.is_null() ? 1 : stripes.integer(),
          .cached = sizes.cached,
          .dropout = site.attrs["dropout"].number(),
          .backward = backward,
          .repeatable = !target.fast_attention,
          .values_narrower_by = sizes.head_dim - value_dim_of(site)};
}

ChoiceRule choose_kernel(bool backward) {
  return [backward](OpSite const& site, Target const& target) {
    if (target.kind == Target::Kind::cpu) return KernelChoice{};
    auto const problem = problem_of(site, target, backward);
    auto choice = fused::choose(problem, target);
    if (choice.variant != fused::portable) {
      choice.launches = fused::launch_count(problem);
    } else {
      choice.launches = problem.cached ? 4 : backward ? 2 : 1;
    }
    if (sinks_of(site) && !backward) choice.launches += 2;
    return choice;
  };
}

ScratchRule attention_scratch(bool backward) {
  return [backward](OpSite const& site, Target const& target) {
    auto const own = scratch::attention_bytes(sizes_of(site), backward, target);
    auto const variant = choose_kernel(backward)(site, target).variant;
    if (variant.empty() || variant == fused::portable) return own;
    // The portable kernel still runs if this GPU's cuDNN turns out to refuse.
    return std::max(own, fused::scratch_bytes(problem_of(site, target, backward)));
  };
}

/// A term for each query, after the room for their sums.
std::int64_t sink_scratch(OpSite const& site, Target const& /*target*/) {
  auto const& log_sum = site.outputs[1];
  return round_up(scratch::row_sum_bytes(elements(leading_of(log_sum)), log_sum.shape[2]), 256) +
         bytes(log_sum);
}

std::vector<Gradient> attention_gradients(OpSite const& site) {
  std::vector<Gradient> gradients = {
      {.kernel = "attention.gradient",
       .of = operands_from(0, float_inputs(site)),
       .saved_inputs = operands_from(0, site.inputs.size()),
       .saved_outputs = {0, 1},
       .flops = [](OpSite const& local) { return 2 * attention_flops(local); },
       .scratch = attention_scratch(true),
       .choose = choose_kernel(true)}};
  if (auto const sinks = sinks_of(site)) {
    std::vector const own = {static_cast<int>(*sinks)};
    gradients.push_back({.kernel = "attention.sink_gradient",
                         .of = own,
                         .saved_inputs = own,
                         .saved_outputs = {0, 1},
                         .fp32 = true,
                         .accumulates = true,
                         .flops = flops_per_element(2),
                         .scratch = sink_scratch});
  }
  return gradients;
}

std::vector<MixerState> keys_and_values(OpSite const& site, std::int64_t length) {
  auto const sizes = sizes_of(site);
  auto const of_width = [&](std::int64_t width) {
    return TensorType{site.inputs[0].dtype, {length, sizes.kv_heads, width}};
  };
  return {{"key_cache", of_width(sizes.head_dim), true},
          {"value_cache", of_width(value_dim_of(site)), true}};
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
                  at_most(1,
                          number_option("dropout", 0.0, 0,
                                        "In training, the chance that a probability is zeroed.")),
                  integer_option(
                      "window", 0, 0,
                      "A token sees only those fewer than this many places away; 0 for all."),
                  {"sinks",
                   OptionType::any,
                   {},
                   "true, or a tensor: each head has a score more, whose value is zero."}},
      .max_inputs = 4,
      .build = build_attention,
      .infer = infer_attention,
      .splits = split_attention,
      .gradients = attention_gradients,
      .flops = attention_flops,
      .scratch = attention_scratch(false),
      .optional_inputs = {{"mask"}},
      .mixer =
          Mixer{.looks_ahead = [](OpSite const& site) { return !site.attrs["causal"].boolean(); },
                .state = keys_and_values,
                .read_stripes = attend_across_stripes,
                .takes_slots = true},
      .shares_starts = [](OpSite const& site) { return site.attrs["dropout"].number() == 0; },
      .kernel = {.choose = choose_kernel(false)}});
}

}  // namespace keel::ops
