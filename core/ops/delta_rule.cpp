#include <fmt/core.h>

#include <keel/places.hpp>

#include "ops/delta_scratch.hpp"
#include "ops/rules.hpp"

// The inputs are q, k, v, each token's rate of decay, and the strength with which it writes.
namespace keel::ops {
namespace {

constexpr int delta_operands = 5;

scratch::DeltaSizes delta_sizes(OpSite const& site) {
  return scratch::DeltaSizes::of(site.inputs[1], site.inputs[2]);
}

bool has_memory(OpSite const& site) {
  return find_operand(site.attrs, site.inputs.size(), "memory").has_value();
}

/// Rates add up over many tokens, so they keep all their bits.
Ids build_delta_rule(NodeBuilder& node) {
  auto inputs = node.inputs();
  for (int i = 0; i < delta_operands; ++i)
    inputs[i] = cast_to(node, inputs[i], i < 3 ? node.precision() : DType::f32);
  return node.emit("delta_rule", inputs, node.attrs());
}

Types infer_delta_rule(OpSite const& site) {
  for (int i = 0; i < 3; ++i) {
    auto const& input = site.inputs[i];
    if (rank(input) == 4 && input.leading == 2) continue;
    throw InputError(
        fmt::format("{} must be [batch, seq, heads, head_dim], but is {}. Give its "
                    "linear 'features: [heads, head_dim]'.",
                    "qkv"[i], to_string(input.shape)));
  }
  auto const& q = site.inputs[0].shape;
  auto const& v = site.inputs[2];
  require_shape(site.inputs[1], q, "k");
  require_shape(v, {q[0], q[1], v.shape[2], v.shape[3]}, "v");
  if (v.shape[2] % q[2] != 0) {
    throw InputError(fmt::format(
        "{0} value heads cannot share {1} query and key heads ({0} / {1} is not whole).",
        v.shape[2], q[2]));
  }
  require_shape(site.inputs[3], slice(v.shape, 0, 3), "the rate");
  require_shape(site.inputs[4], slice(v.shape, 0, 3), "the strength");
  return {v};
}

std::vector<Split> split_delta_rule(OpSite const& site, int degree) {
  std::vector splits = {split_all(site, 0)};
  if (delta_sizes(site).key_heads % degree == 0 && !has_memory(site))
    splits.push_back(split_all(site, 2));
  for (auto& split : splits)
    std::fill(split.inputs.begin() + delta_operands, split.inputs.end(), Placement::replicated());
  return with_places(site, splits);
}

/// Two reads of the memory and a write, and the triangles of a chunk.
double delta_flops(OpSite const& site) {
  auto const [tokens, key_heads, group, key_dim, value_dim] = delta_sizes(site);
  auto const each =
      3 * group * key_dim * value_dim + scratch::delta_chunk * (key_dim + group * value_dim);
  return 2 * static_cast<double>(tokens * key_heads) * static_cast<double>(each);
}

ScratchRule delta_scratch(scratch::DeltaPass pass) {
  return [pass](OpSite const& site, Target const& target) {
    return scratch::DeltaScratch(delta_sizes(site),
                                 has_memory(site) ? scratch::DeltaPass::sampling : pass, target)
        .bytes();
  };
}

ChoiceRule delta_launches(std::int64_t launches) {
  return [launches](OpSite const& site, Target const& /*target*/) {
    return KernelChoice{.launches = has_memory(site) ? 1 : launches};
  };
}

std::vector<Gradient> delta_gradients(OpSite const& site) {
  return {{.kernel = "delta_rule.gradient",
           .of = operands_from(0, delta_operands),
           .saved_inputs = operands_from(0, site.inputs.size()),
           .flops = [](OpSite const& local) { return 2 * delta_flops(local); },
           .scratch = delta_scratch(scratch::DeltaPass::backward),
           .choose = delta_launches(4)}};
}

std::vector<MixerState> delta_memory(OpSite const& site, std::int64_t /*length*/) {
  auto const sizes = delta_sizes(site);
  return {{"memory", {DType::f32, {sizes.key_heads * sizes.group, sizes.state()}}}};
}

}  // namespace

void add_delta_rule_op(Registry& registry) {
  registry.add(OpDef{
      .name = "delta_rule",
      .summary = "The gated delta rule over q, k, v, a rate of decay and a strength of writing.",
      .options = {number_option("eps", 1e-6, 0, "Added to the squared lengths of q and k.")},
      .min_inputs = delta_operands,
      .max_inputs = delta_operands,
      .build = build_delta_rule,
      .infer = infer_delta_rule,
      .splits = split_delta_rule,
      .gradients = delta_gradients,
      .flops = delta_flops,
      .scratch = delta_scratch(scratch::DeltaPass::forward),
      .mixer = Mixer{.state = delta_memory, .takes_slots = true},
      .shares_starts = always,
      .kernel = {.choose = delta_launches(2)}});
}

}  // namespace keel::ops
