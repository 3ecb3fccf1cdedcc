#include "ops/rules.hpp"

namespace keel::ops {
namespace {

OpDef softmax() {
  return {.name = "softmax",
          .summary = "Exponentials that add up to 1 along a dimension.",
          .options = {axis_option()},
          .infer =
              [](OpSite const& site) {
                require_float(site.inputs[0], "the input");
                axis_of(site);
                return site.inputs;
              },
          .splits = split_off_axis,
          .gradients = fixed_gradients({{.kernel = "softmax.gradient",
                                         .of = {0},
                                         .saved_outputs = {0},
                                         .in_place = {{0, 0}},
                                         .flops = flops_per_element(4)}}),
          .flops = flops_per_element(4),
          .in_place = {{0, 0}},
          .position_free = true};
}

Types infer_logsumexp(OpSite const& site) {
  auto out = site.inputs[0];
  require_float(out, "the input");
  out.dtype = DType::f32;
  int const dim = axis_of(site);
  if (site.attrs["keep_dims"].boolean()) {
    out.shape[dim] = 1;
  } else {
    out.shape.erase(out.shape.begin() + dim);
    if (dim < out.leading) --out.leading;
  }
  return {out};
}

std::vector<Split> split_logsumexp(OpSite const& site, int /*degree*/) {
  std::vector<Split> splits;
  for (int dim = 0; dim < rank(site.inputs[0]); ++dim) {
    bool const moves_up = dim > axis_of(site) && !site.attrs["keep_dims"].boolean();
    splits.push_back({{Placement::split(dim)},
                      {dim == axis_of(site) ? Placement::log_partial()
                                            : Placement::split(moves_up ? dim - 1 : dim)}});
  }
  return splits;
}

OpDef logsumexp() {
  return {
      .name = "logsumexp",
      .summary = "The log of the summed exponentials along a dimension, in fp32.",
      .options = {axis_option(),
                  {"keep_dims", OptionType::boolean, false, "Leave it in the shape, with size 1."}},
      .infer = infer_logsumexp,
      .splits = split_logsumexp,
      .gradients = fixed_gradients({{.kernel = "logsumexp.gradient",
                                     .of = {0},
                                     .saved_inputs = {0},
                                     .saved_outputs = {0},
                                     .in_place = {{0, 1}},
                                     .flops = flops_per_element(3)}}),
      .flops = flops_per_element(4),
      .position_free = true};
}

}  // namespace

void add_softmax_ops(Registry& registry) {
  registry.add(softmax());
  registry.add(logsumexp());
}

}  // namespace keel::ops
