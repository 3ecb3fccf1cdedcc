#include <fmt/core.h>

#include <algorithm>
#include <keel/places.hpp>

#include "ops/rotation.hpp"
#include "ops/rules.hpp"
#include "ops/scratch.hpp"

namespace keel::ops {
namespace {

Types infer_rope(OpSite const& site) {
  auto const& x = site.inputs[0];
  require_float(x, "the input");
  if (rank(x) < 3 || x.leading == 0 || x.shape.back() % 2 != 0) {
    throw InputError(
        fmt::format("the input must be [batch, seq, heads, head_dim] with an even "
                    "head_dim, but is {}.",
                    to_string(x.shape)));
  }
  rotation_of(site.attrs, x.shape.back(), padded_length(site.attrs, x.shape[1]));
  return {x};
}

std::optional<LengthRule> rope_by_length(OpSite const& site) {
  auto const changed = long_rotation_of(site.attrs, site.inputs[0].shape.back());
  if (!changed) return std::nullopt;
  return LengthRule{changed->beyond, changed->growth == 0};
}

bool has_lengths(OpSite const& site) {
  return find_operand(site.attrs, site.inputs.size(), "lengths").has_value();
}

/// Lengths and places are split only where the tokens are.
std::vector<Split> rope_splits(OpSite const& site, int degree) {
  auto splits = split_any_dim(site, degree);
  splits.pop_back();
  for (auto& split : splits) {
    if (split.outputs[0].dim >= 2)
      std::fill(split.inputs.begin() + 1, split.inputs.end(), Placement::replicated());
  }
  return splits;
}

std::int64_t rope_scratch(OpSite const& site, Target const& /*target*/) {
  auto const& shape = site.inputs[0].shape;
  if (has_lengths(site)) {
    return scratch::rope_bytes(0, shape.back()) +
           scratch::rope_bytes(shape[0] * shape[1], shape.back());
  }
  auto const positions = has_places(site.attrs)
                             ? std::min(shape[0] * shape[1], padded_length(site.attrs, 0))
                             : shape[1];
  return scratch::rope_bytes(positions, shape.back());
}

std::vector<Gradient> rope_gradients(OpSite const& site) {
  return {{.kernel = "rope.gradient",
           .of = {0},
           .saved_inputs = has_lengths(site) ? std::vector{1} : std::vector<int>{},
           .in_place = {{0, 0}},
           .flops = flops_per_element(3),
           .scratch = rope_scratch}};
}

}  // namespace

void add_rope_op(Registry& registry) {
  registry.add(OpDef{
      .name = "rope",
      .summary = "Rotary positions: turns features i and i + head_dim / 2 by the token's position.",
      .options = rotation_options(),
      .infer = infer_rope,
      .splits = rope_splits,
      .gradients = saving_places(rope_gradients),
      .flops = flops_per_element(3),
      .scratch = rope_scratch,
      .in_place = {{0, 0}},
      .takes_places = true,
      .shares_starts = always,
      .by_length = rope_by_length});
}

}  // namespace keel::ops
