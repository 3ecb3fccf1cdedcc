#include "ops/rules.hpp"

// Picks some tokens out of packed rows: those whose labels count, or the first of each example. The
// second input has their indices in their rows, each at most once, or -1 for zeros. Its entries are
// shared out evenly over the rows.
namespace keel::ops {
namespace {

Types infer_take(OpSite const& site) {
  auto const& x = site.inputs[0];
  auto const& indices = site.inputs[1];
  require_float(x, "the first input");
  require_int(indices, "the indices");
  return {{x.dtype, joined(indices.shape, slice(x.shape, 2, rank(x))),
           indices.leading + x.leading - 2}};
}

std::vector<Split> split_take(OpSite const& site, int /*degree*/) {
  std::vector<Split> splits = {
      split_all(site, 0), {{Placement::split(1), Placement::replicated()}, {Placement::partial()}}};
  for (int dim = 2; dim < rank(site.inputs[0]); ++dim) {
    splits.push_back({{Placement::split(dim), Placement::replicated()},
                      {Placement::split(dim - 2 + rank(site.inputs[1]))}});
  }
  return splits;
}

}  // namespace

void add_take_tokens_op(Registry& registry) {
  registry.add(OpDef{.name = "take_tokens",
                     .min_inputs = 2,
                     .max_inputs = 2,
                     .infer = infer_take,
                     .splits = split_take,
                     .gradients =
                         [](OpSite const& /*site*/) {
                           return std::vector<Gradient>{{.kernel = "take_tokens.gradient",
                                                         .of = {0},
                                                         .saved_inputs = {1},
                                                         .flops = no_flops}};
                         },
                     .flops = no_flops});
}

}  // namespace keel::ops
