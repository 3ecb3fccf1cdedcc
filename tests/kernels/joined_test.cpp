// A kernel that does two neighbours' work, against those two.

#include <doctest/doctest.h>

#include "harness.hpp"

namespace keel::test {
namespace {

/// `first`, with the second's operands as plan/step/passes.hpp lays them out.
KernelCall joined(std::string const& kernel, KernelCall first, KernelCall const& second) {
  first.kernel = builtins().kernels.at(kernel);
  first.inputs.insert(first.inputs.end(), second.inputs.begin() + 1, second.inputs.end());
  if (kernel.find(".into.") != std::string::npos) {
    first.outputs = second.outputs;
    return first;
  }
  first.outputs.insert(first.outputs.end(), second.outputs.begin(), second.outputs.end());
  first.attrs = second.attrs;
  first.scratch_bytes = std::max(first.scratch_bytes, second.scratch_bytes);
  return first;
}

KernelCall gradient_of(Primitive const& node, int which, Array const& incoming) {
  return gradient_call(node, node.op->gradients(node.site)[which], {}, {incoming});
}

}  // namespace

TEST_SUITE("kernels.joined") {
  TEST_CASE("an addition inside a norm changes no bit") {
    for (std::string const op : {"layer_norm", "rms_norm"}) {
      for (DType const precision : {DType::f32, DType::bf16}) {
        auto const x = floats({2, 3, 267}, 2);
        auto const add = forward_call(build({"add", "{}", {x, x}}, precision)[0]);
        auto norm = forward_call(build({op, "{}", {x}}, precision)[0]);
        norm.inputs[0] = run(add)[0];
        auto const apart = run(norm);
        auto const together = run(joined("add.then." + op, add, norm));
        CHECK(same_bits(together[0], norm.inputs[0]));
        for (int const i : {0, 1}) CHECK(same_bits(together[1 + i], apart[i]));
      }
    }
  }

  // cuBLASLt takes the even width, and leaves the odd one to two kernels.
  TEST_CASE("a bias's gradient comes with its weight's") {
    for (Index const width : {16, 13}) {
      for (bool const accumulate : {false, true}) {
        auto const nodes = build(
            {"linear", "{features: 24, bias: true}", {floats({2, 9, width}, 2)}}, DType::bf16);
        auto const incoming = random_array(nodes[0].site.outputs[0], 9);
        auto bias = gradient_of(nodes[1], 0, incoming);
        auto weight = gradient_of(nodes[0], 0, incoming);
        bias.accumulate = weight.accumulate = accumulate;
        auto const seen =
            run(joined("add_bias.gradient.then.linear.weight_gradient", bias, weight));
        check_close(seen[0], run(bias)[0], tolerance(DType::f32));
        check_close(seen[1], run(weight)[0], tolerance(DType::f32));
      }
    }
  }

  TEST_CASE("GELU's gradient comes with the next linear's") {
    for (Index const width : {16, 13}) {
      auto const x = floats({2, 9, width}, 2);
      auto const linear = build({"linear", "{features: 24}", {x}}, DType::bf16)[0];
      auto const product = gradient_of(linear, 1, random_array(linear.site.outputs[0], 9));
      auto const gelu =
          gradient_of(build({"gelu_tanh", "{}", {x}}, DType::bf16)[0], 0, run(product)[0]);
      auto const seen = run(joined("linear.input_gradient.into.gelu_tanh.gradient", product, gelu));
      check_close(seen[0], run(gelu)[0], tolerance(DType::bf16));
    }
  }
}

}  // namespace keel::test
