#include <fmt/core.h>

#include <algorithm>

#include "ops/rules.hpp"

// Ops that only move elements.
namespace keel::ops {
namespace {

Types infer_reshape(OpSite const& site) {
  auto const& x = site.inputs[0];
  auto shape = integers(site.attrs["shape"]);
  auto const refuse = [&](char const* why) {
    throw InputError(fmt::format("cannot reshape {} to {}: {}", to_string(x.shape),
                                 to_string(integers(site.attrs["shape"])), why));
  };
  if (std::ranges::count(shape, -1) > 1 || std::ranges::count(shape, 0) > 0) {
    refuse("sizes must be positive, but for one -1.");
  }
  if (auto const open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    *open = elements(x.shape) / elements(shape);
  }
  if (elements(shape) != elements(x.shape)) refuse("the numbers of elements differ.");
  int leading = 0;
  while (leading < std::min<int>(x.leading, shape.size()) && shape[leading] == x.shape[leading]) {
    ++leading;
  }
  if (x.leading > 0 && leading == 0) refuse("the batch must stay the first dimension.");
  return {{x.dtype, shape, leading}};
}

/// Two dimensions split alike if as many elements come before them, and their cuts coincide.
std::vector<Split> split_reshape(OpSite const& site, int degree) {
  auto const& x = site.inputs[0];
  auto const& y = site.outputs[0];
  std::vector<Split> splits;
  for (int from = 0; from < rank(x); ++from) {
    for (int to = 0; to < rank(y); ++to) {
      bool const aligned = elements(slice(x.shape, 0, from)) == elements(slice(y.shape, 0, to));
      bool const even = x.shape[from] % degree == 0 && y.shape[to] % degree == 0;
      bool const batch_kept = x.leading == 0 || (from == 0) == (to == 0);
      if (aligned && batch_kept && (even || x.shape[from] == y.shape[to])) {
        splits.push_back({{Placement::split(from)}, {Placement::split(to)}});
      }
    }
  }
  return splits;
}

Types infer_split(OpSite const& site) {
  auto const& x = site.inputs[0];
  int const dim = axis_of(site);
  auto sizes = integers(site.attrs["sizes"]);
  if (sizes.empty() == site.attrs["parts"].is_null()) {
    throw InputError("split needs either 'parts' or 'sizes'.");
  }
  if (sizes.empty()) {
    auto const parts = site.attrs["parts"].integer();
    if (x.shape[dim] % parts != 0) {
      throw InputError(
          fmt::format("axis {} of {} has no {} equal parts ({} / {} is not whole). Use 'sizes'.",
                      dim, to_string(x.shape), parts, x.shape[dim], parts));
    }
    sizes.assign(parts, x.shape[dim] / parts);
  }
  Types parts;
  auto left = x.shape[dim];
  for (auto const size : sizes) {
    if (left >= 0) left -= size;
    parts.emplace_back(x).shape[dim] = size;
  }
  if (left != 0) {
    throw InputError(fmt::format("the sizes {} must add up to {}, which is axis {} of {}.",
                                 to_string(sizes), x.shape[dim], dim, to_string(x.shape)));
  }
  return parts;
}

/// The second input's shape, but on the axis.
Types infer_stretch(OpSite const& site) {
  auto out = site.inputs[0];
  for (int dim = out.leading; dim < rank(out); ++dim) {
    if (dim != axis_of(site) && out.shape[dim] == 1) out.shape[dim] = site.inputs[1].shape[dim];
  }
  return {out};
}

/// The second input is never read. It is there so that the result is split as it is.
std::vector<Split> split_stretch(OpSite const& site, int degree) {
  auto splits = split_off_axis(site, degree);
  for (auto& split : splits) {
    int const dim = split.outputs[0].dim;
    if (site.inputs[0].shape[dim] != site.outputs[0].shape[dim])
      split.inputs[0] = Placement::replicated();
  }
  return splits;
}

Ids build_concat(NodeBuilder& node) {
  auto inputs = in_one_dtype(node);
  auto const first = node.type(inputs[0]);
  for (auto& input : inputs) {
    auto const type = node.type(input);
    if (type.dtype == DType::i32 || rank(type) != rank(first)) continue;
    if (infer_stretch({{type, first}, {}, node.attrs()})[0].shape != type.shape)
      input = node.emit("stretch", {input, inputs[0]}, node.attrs())[0];
  }
  return node.emit("concat", inputs, node.attrs());
}

Types infer_concat(OpSite const& site) {
  int const dim = axis_of(site);
  auto out = site.inputs[0];
  out.shape[dim] = 0;
  for (auto const& input : site.inputs) {
    auto others = input.shape;
    if (rank(input) == rank(out)) others[dim] = out.shape[dim];
    if (others != out.shape || input.dtype != out.dtype ||
        (input.leading > 0) != (out.leading > 0)) {
      throw InputError(
          fmt::format("cannot join {} {} and {} {} on axis {}: they must agree in dtype, "
                      "in having a batch and in every other dimension.",
                      to_string(out.dtype), to_string(site.inputs[0].shape), to_string(input.dtype),
                      to_string(input.shape), dim));
    }
    out.shape[dim] += input.shape[dim];
  }
  return {out};
}

Types infer_select(OpSite const& site) {
  auto out = site.inputs[0];
  int const dim = axis_of(site);
  auto const index = site.attrs["index"].integer();
  if (index < -out.shape[dim] || index >= out.shape[dim]) {
    throw InputError(
        fmt::format("axis {} of {} has no index {}.", dim, to_string(out.shape), index));
  }
  out.shape.erase(out.shape.begin() + dim);
  if (dim < out.leading) --out.leading;
  return {out};
}

std::vector<Split> split_select(OpSite const& site, int degree) {
  auto splits = split_off_axis(site, degree);
  for (auto& split : splits) {
    if (split.outputs[0].dim > axis_of(site)) --split.outputs[0].dim;
  }
  return splits;
}

}  // namespace

void add_shape_ops(Registry& registry) {
  registry.add(OpDef{
      .name = "reshape",
      .summary = "The same elements in another shape.",
      .options = {required(
          integers_option("shape", -1, "The whole new shape, batch first. One size may be -1."))},
      .infer = infer_reshape,
      .splits = split_reshape,
      .gradients = fixed_gradients(
          {{.kernel = "reshape.gradient", .of = {0}, .in_place = {{0, 0}}, .flops = no_flops}}),
      .flops = no_flops,
      .in_place = {{0, 0}},
      .only_moves = true,
      .mean_factors = same_mean,
      .position_free = true});

  registry.add(
      OpDef{.name = "split",
            .summary = "Cuts a tensor into several along one dimension.",
            .options = {axis_option(),
                        at_most(1024, integer_option("parts", {}, 1, "How many equal parts.")),
                        integers_option("sizes", 1, "Instead, the size of each part.")},
            .infer = infer_split,
            .splits = split_off_axis,
            .gradients =
                [](OpSite const& site) {
                  return std::vector<Gradient>{{.kernel = "split.gradient",
                                                .of = {0},
                                                .from = operands_from(0, site.outputs.size()),
                                                .flops = no_flops}};
                },
            .flops = no_flops,
            .only_moves = true,
            .position_free = true});

  registry.add(OpDef{.name = "stretch",
                     .min_inputs = 2,
                     .max_inputs = 2,
                     .infer = infer_stretch,
                     .splits = split_stretch,
                     .gradients = fixed_gradients({{.kernel = "stretch.gradient", .of = {0}}}),
                     .flops = no_flops,
                     .position_free = true});

  registry.add(OpDef{
      .name = "concat",
      .summary = "Joins tensors along one dimension. Features of size 1 stretch to the first's.",
      .options = {axis_option()},
      .max_inputs = most_inputs,
      .build = build_concat,
      .infer = infer_concat,
      .splits = split_off_axis,
      .gradients =
          [](OpSite const& site) {
            return std::vector<Gradient>{{.kernel = "concat.gradient",
                                          .of = operands_from(0, site.inputs.size()),
                                          .flops = no_flops}};
          },
      .flops = no_flops,
      .only_moves = true,
      .position_free = true});

  registry.add(OpDef{
      .name = "select",
      .summary = "One index of a dimension, such as the first token.",
      .options = {axis_option(1), {"index", OptionType::integer, 0, "The index; -1 is the last."}},
      .infer = infer_select,
      .splits = split_select,
      .gradients = fixed_gradients({{.kernel = "select.gradient", .of = {0}, .flops = no_flops}}),
      .flops = no_flops,
      .only_moves = true,
      .position_free = true,
      .reducer = Reducer{.picks_first_token = [](OpSite const& site) {
        return site.inputs[0].leading == 2 && site.inputs[0].dtype != DType::i32 &&
               axis_of(site) == 1 && site.attrs["index"] == Value(0);
      }}});
}

}  // namespace keel::ops
