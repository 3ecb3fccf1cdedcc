#include <fmt/core.h>

#include <algorithm>

#include "ops/rules.hpp"
#include "ops/scratch.hpp"

// Ops that stretch dimensions, and the sums that are their reverse.
namespace keel::ops {
namespace {

Types infer_broadcast(OpSite const& site) {
  auto const& a = site.inputs[0];
  auto const& b = site.inputs[1];
  require_same_dtype(a, b);
  auto const refuse = [&](char const* why) {
    throw InputError(fmt::format("shapes {} and {} do not fit: {}", to_string(a.shape),
                                 to_string(b.shape), why));
  };
  TensorType out{a.dtype, Shape(std::max(rank(a), rank(b)), 1), std::max(a.leading, b.leading)};
  for (auto const& input : site.inputs) {
    int const missing = rank(out) - rank(input);
    for (int dim = 0; dim < rank(input); ++dim) {
      auto& size = out.shape[missing + dim];
      if (size != 1 && input.shape[dim] != 1 && input.shape[dim] != size) {
        refuse("counted from the last, dimensions must be equal or 1.");
      }
      size = std::max(size, input.shape[dim]);
    }
  }
  for (auto const& input : site.inputs) {
    if (input.leading > 0 && rank(input) != rank(out)) {
      refuse("one's batch would not be the first dimension. Reshape it to the other's rank.");
    }
    if (input.leading == 0 && out.leading > 0 && rank(input) == rank(out) && input.shape[0] != 1) {
      refuse("a weight may not differ from one example of the batch to the next.");
    }
  }
  return {out};
}

std::vector<Split> split_broadcast(OpSite const& site, int /*degree*/) {
  auto const& out = site.outputs[0];
  std::vector<Split> splits;
  for (int dim = 0; dim < rank(out); ++dim) {
    bool const is_batch = dim == 0 && out.leading > 0;
    Split split{{}, {Placement::split(dim)}};
    for (auto const& input : site.inputs) {
      int const own = dim - (rank(out) - rank(input));
      bool const has_it =
          is_batch ? input.leading > 0 : own >= 0 && input.shape[own] == out.shape[dim];
      split.inputs.push_back(has_it ? Placement::split(own) : Placement::replicated());
    }
    splits.push_back(split);
  }
  return splits;
}

/// Sums the output's gradient over the dimensions along which `input` was stretched.
Gradient summing_gradient(OpSite const& site, int input, std::string const& kernel) {
  bool const is_weight = site.inputs[input].leading == 0;
  return {.kernel = kernel,
          .of = {input},
          .fp32 = is_weight,
          .accumulates = is_weight,
          .scratch = [input](OpSite const& local, Target const& /*target*/) -> std::int64_t {
            auto const width = elements(local.inputs[input].shape);
            auto const rows = width == 0 ? 0 : elements(local.outputs[0].shape) / width;
            return rows > 1 ? scratch::row_sum_bytes(rows, width) : 0;
          }};
}

std::vector<Gradient> add_gradients(OpSite const& site) {
  std::vector<Gradient> gradients;
  for (int const input : {0, 1}) {
    auto const& type = site.inputs[input];
    // A batch of one has the shape of a weight, but may be absent from a rank.
    bool const alike =
        type.shape == site.outputs[0].shape && (type.leading > 0) == (site.outputs[0].leading > 0);
    if (alike) {
      gradients.push_back({.kernel = "", .of = {input}});
    } else {
      gradients.insert(gradients.begin(), summing_gradient(site, input, "add.gradient"));
    }
  }
  return gradients;
}

std::vector<Gradient> multiply_gradients(OpSite const& site) {
  std::vector<Gradient> gradients;
  for (int const input : {1, 0}) {
    auto& gradient = gradients.emplace_back(summing_gradient(site, input, "multiply.gradient"));
    gradient.saved_inputs = {1 - input};
    if (site.inputs[input] == site.outputs[0] && !gradient.fp32) gradient.in_place = {{0, 0}};
  }
  return gradients;
}

OpDef binary(std::string const& name, std::string const& summary,
             std::vector<Gradient> (*gradients)(OpSite const&)) {
  return {.name = name,
          .summary = summary,
          .min_inputs = 2,
          .max_inputs = most_inputs,
          .build =
              [name](NodeBuilder& node) {
                auto const inputs = in_one_dtype(node);
                auto result = inputs[0];
                for (std::size_t i = 1; i < inputs.size(); ++i) {
                  result = node.emit(name, {result, inputs[i]}, node.attrs())[0];
                }
                return Ids{result};
              },
          .infer = infer_broadcast,
          .splits = split_broadcast,
          .gradients = gradients,
          .in_place = {{0, 0}, {0, 1}},
          .position_free = true};
}

/// Emits the op with its axes sorted and counted from 0.
Ids build_reduction(NodeBuilder& node, std::string const& name) {
  auto const x = node.type(node.inputs()[0]);
  auto const& given = node.attrs()["axes"];
  std::vector<bool> chosen(rank(x), given.is_null());
  if (x.leading > 0) chosen[0] = false;
  for (auto const axis : integers(given)) {
    int const dim = axis_of(x, axis);
    if (chosen[dim]) throw InputError(fmt::format("'axes' names axis {} twice.", dim));
    chosen[dim] = true;
  }
  Value::List axes;
  for (int dim = 0; dim < rank(x); ++dim) {
    if (chosen[dim]) axes.emplace_back(dim);
  }
  return node.emit(name, node.inputs(), node.attrs().with("axes", Value::list(axes)));
}

Types infer_reduction(OpSite const& site) {
  auto const& x = site.inputs[0];
  require_float(x, "the input");
  auto const axes = integers(site.attrs["axes"]);
  TensorType out{x.dtype, {}, 0};
  for (int dim = 0; dim < rank(x); ++dim) {
    bool const summed = std::count(axes.begin(), axes.end(), dim) > 0;
    if (summed && !site.attrs["keep_dims"].boolean()) continue;
    out.shape.push_back(summed ? 1 : x.shape[dim]);
    if (dim < x.leading) ++out.leading;
  }
  return {out};
}

std::vector<Split> split_reduction(OpSite const& site, int /*degree*/) {
  auto const axes = integers(site.attrs["axes"]);
  std::vector<Split> splits;
  int out_dim = 0;
  for (int dim = 0; dim < rank(site.inputs[0]); ++dim) {
    bool const summed = std::count(axes.begin(), axes.end(), dim) > 0;
    splits.push_back(
        {{Placement::split(dim)}, {summed ? Placement::partial() : Placement::split(out_dim)}});
    if (!summed || site.attrs["keep_dims"].boolean()) ++out_dim;
  }
  return splits;
}

OpDef reduction(std::string const& name, std::string const& summary) {
  return {.name = name,
          .summary = summary,
          .options =
              {{"axes", OptionType::integers, {}, "The dimensions; by default all but the batch."},
               {"keep_dims", OptionType::boolean, false, "Leave them in the shape, with size 1."}},
          .build = [name](NodeBuilder& node) { return build_reduction(node, name); },
          .infer = infer_reduction,
          .splits = split_reduction,
          .gradients = fixed_gradients({{.kernel = name + ".gradient", .of = {0}}}),
          .flops = flops_per_element(1),
          .position_free = true};
}

}  // namespace

void add_broadcast_ops(Registry& registry) {
  auto add = binary("add", "Adds tensors, stretching dimensions of size 1.", add_gradients);
  add.mean_factors = same_mean;
  registry.add(add);
  registry.add(binary("multiply",
                      "Multiplies tensors element by element, stretching dimensions of size 1.",
                      multiply_gradients));
  registry.add(reduction("sum", "Sums over some dimensions."));
  auto mean = reduction("mean", "Averages over some dimensions.");
  mean.mean_factors = same_mean;
  registry.add(mean);
}

}  // namespace keel::ops
