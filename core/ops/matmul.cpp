#include <fmt/core.h>

#include <algorithm>
#include <keel/gemm.hpp>

#include "ops/rules.hpp"

namespace keel::ops {
namespace {

/// Where each operand has its rows (m), columns (n) and summed dimension (k).
struct Dims {
  explicit Dims(OpSite const& site) {
    int const a = rank(site.inputs[0]);
    int const b = rank(site.inputs[1]);
    bool const turn_a = site.attrs["transpose_a"].boolean();
    bool const turn_b = site.attrs["transpose_b"].boolean();
    a_m = a - (turn_a ? 1 : 2);
    a_k = a - (turn_a ? 2 : 1);
    b_k = b - (turn_b ? 1 : 2);
    b_n = b - (turn_b ? 2 : 1);
  }
  int a_m, a_k, b_k, b_n;
};

Types infer_matmul(OpSite const& site) {
  auto const& a = site.inputs[0];
  auto const& b = site.inputs[1];
  require_same_dtype(a, b);
  auto const refuse = [&](char const* why) {
    throw InputError(
        fmt::format("cannot multiply {} by {}: {}", to_string(a.shape), to_string(b.shape), why));
  };
  if (rank(a) < 2 || rank(b) < 2) refuse("each needs at least two dimensions.");
  Dims const dims(site);
  auto const stack = slice(a.shape, 0, rank(a) - 2);
  if (rank(b) == 2) {
    if (b.leading > 0 || (a.leading > 0 && dims.a_k == 0)) {
      refuse("that would mix the examples of a batch. Reshape them to [batch, rows, columns].");
    }
    if (rank(a) > 2 && dims.a_k != rank(a) - 1) {
      refuse("transpose_a needs two tensors of the same rank.");
    }
  } else if (slice(b.shape, 0, rank(b) - 2) != stack || (a.leading > 0) != (b.leading > 0)) {
    refuse("the second must be one matrix, or have the first's batch and outer dimensions.");
  }
  if (a.shape[dims.a_k] != b.shape[dims.b_k]) {
    refuse("the summed dimensions differ. See transpose_a and transpose_b.");
  }
  return {{a.dtype, joined(stack, {a.shape[dims.a_m], b.shape[dims.b_n]}),
           std::min(a.leading, dims.a_k)}};
}

std::vector<Split> split_matmul(OpSite const& site, int /*degree*/) {
  auto const whole = Placement::replicated();
  auto const on = Placement::split;
  int const stack = rank(site.inputs[0]) - 2;
  Dims const dims(site);
  std::vector<Split> all;
  for (int dim = 0; dim < stack; ++dim) {
    all.push_back({{on(dim), rank(site.inputs[1]) == 2 ? whole : on(dim)}, {on(dim)}});
  }
  all.push_back({{on(dims.a_m), whole}, {on(stack)}});
  all.push_back({{whole, on(dims.b_n)}, {on(stack + 1)}});
  all.push_back({{on(dims.a_k), on(dims.b_k)}, {Placement::partial()}});
  return all;
}

double matmul_flops(OpSite const& site) {
  return 2.0 * static_cast<double>(elements(site.outputs[0].shape)) *
         static_cast<double>(site.inputs[0].shape[Dims(site).a_k]);
}

/// Enough for the product and for both gradients.
std::int64_t scratch(OpSite const& site, Target const& target) {
  auto const& out = site.outputs[0];
  auto const side = std::max({elements(slice(out.shape, 0, rank(out) - 1)), out.shape.back(),
                              site.inputs[0].shape[Dims(site).a_k]});
  return gemm_scratch_bytes(side, side, side, target);
}

std::vector<Gradient> matmul_gradients(OpSite const& site) {
  auto const of = [&](int input, char const* kernel) {
    return Gradient{.kernel = kernel,
                    .of = {input},
                    .saved_inputs = {1 - input},
                    .fp32 = site.inputs[input].leading == 0,
                    .accumulates = true,
                    .flops = matmul_flops,
                    .scratch = scratch};
  };
  return {of(1, "matmul.b_gradient"), of(0, "matmul.a_gradient")};
}

}  // namespace

void add_matmul_op(Registry& registry) {
  registry.add(OpDef{.name = "matmul",
                     .summary = "The matrix product over the last two dimensions of two tensors.",
                     .options = {{"transpose_a", OptionType::boolean, false,
                                  "Swap the first's last two dimensions."},
                                 {"transpose_b", OptionType::boolean, false,
                                  "Swap the second's last two dimensions."}},
                     .min_inputs = 2,
                     .max_inputs = 2,
                     .build = build_in_one_dtype("matmul"),
                     .infer = infer_matmul,
                     .splits = split_matmul,
                     .gradients = matmul_gradients,
                     .flops = matmul_flops,
                     .scratch = scratch,
                     .position_free = true});
}

}  // namespace keel::ops
