// Shapes that take the GPU's kernels through several warps, blocks, packs and stretches.

#include <doctest/doctest.h>

#include <cmath>

#include "../kernels/harness.hpp"
#include "../kernels/reference.hpp"
#include "../support/kernel_runner.hpp"
#include "kernels/step/step.hpp"
#include "plan/step_kernels.hpp"

namespace keel::test {
namespace {

KernelCall first_gradient(Primitive const& node, Array const& d_output) {
  return gradient_call(node, node.op->gradients(node.site)[0], {}, {d_output});
}

/// The same rows, `stride` apart.
Array padded(Array const& dense, Index stride) {
  Array wide({dense.type.dtype, {dense.dim(0), stride}, 1}, NAN);
  for (Index i = 0; i < dense.size(); ++i)
    wide.values[i / dense.dim(1) * stride + i % dense.dim(1)] = dense.values[i];
  return wide;
}

/// Runs a call with its operands of that width padded, and returns its outputs dense again.
Arrays run_padded(KernelCall call, Index width, Index stride) {
  auto const is_padded = [&](Array const& a) { return a.type.leading == 1 && a.dim(-1) == width; };
  auto dense = call.outputs;
  for (auto* const arrays : {&call.inputs, &call.outputs}) {
    for (auto& array : *arrays) array = is_padded(array) ? padded(array, stride) : array;
  }
  call.kernel = [&, kernel = call.kernel](Launch launch) {
    std::vector<TensorRef> refs(launch.inputs.begin(), launch.inputs.end());
    refs.insert(refs.end(), launch.outputs.begin(), launch.outputs.end());
    for (auto& ref : refs) {
      if (ref.type.leading == 1 && ref.type.shape.back() == stride)
        ref.row_stride = std::exchange(ref.type.shape.back(), width);
    }
    launch.outputs = std::span(refs).subspan(launch.inputs.size());
    launch.inputs = std::span(refs).first(launch.inputs.size());
    kernel(launch);
  };
  auto const results = run(call);
  for (std::size_t o = 0; o < dense.size(); ++o) {
    for (Index i = 0; i < dense[o].size(); ++i)
      dense[o].values[i] =
          results[o].values[is_padded(dense[o]) ? i / width * stride + i % width : i];
  }
  return dense;
}

}  // namespace

TEST_SUITE("cuda.blocks") {
  TEST_CASE("column sums take every row once, over groups and tiles") {
    for (Index const width : {264, 261}) {
      auto const node = build({"linear",
                               "{features: " + std::to_string(width) + ", bias: true}",
                               {floats({600, 1}, 1)}},
                              DType::bf16)[1];
      auto const d_output = random_array(node.site.outputs[0], 1);
      Array expected({DType::f32, {width}});
      for (Index i = 0; i < d_output.size(); ++i) expected.values[i % width] += d_output.values[i];
      check_close(run(first_gradient(node, d_output))[0], expected, tolerance(DType::f32));
    }
  }

  TEST_CASE("a block's warps agree on a long row's sum of exponentials") {
    auto node = build({"cross_entropy", "{}", {floats({3, 4403}, 1), ints({3}, {0, 4402, 77})}},
                      DType::bf16)[0];
    node.inputs[0].values[4000] = 60;
    std::fill_n(&node.inputs[0].values[4403], 4200, -INFINITY);
    check_close(run(forward_call(node))[0], reference(node.op->name, node.site, node.inputs)[0],
                tolerance(DType::f32));
  }

  TEST_CASE("an embedding's gradient sums a common token over many stretches") {
    constexpr Index tokens = 330, width = 24;
    auto const ids = ints({1, tokens}, {4, 4, 0, 4, 6, 4, 1, 4, 4, 2, 6});
    auto const node =
        build({"embedding", "{rows: 8, features: 24, padding_row: 1}", {ids}}, DType::bf16)[0];
    auto const d_output = random_array(node.site.outputs[0], 1);
    Array expected({DType::f32, {8, width}});
    for (Index i = 0; i < d_output.size(); ++i) {
      auto const id = static_cast<Index>(ids.values[i / width]);
      if (id != 1) expected.values[id * width + i % width] += d_output.values[i];
    }
    check_close(run(first_gradient(node, d_output))[0], expected, tolerance(DType::f32));
  }

  TEST_CASE("a loss's sum and count are each their own, over several blocks") {
    Catalog catalog;
    add_step_kernels(catalog);
    KernelRunner runner;
    auto const items = runner.tensor(DType::f32, {1, 5000}, std::vector(5000, 0.25));
    auto const totals = runner.tensor(DType::f64, {2});
    runner.step.examples = 1;
    runner.run(catalog.kernels.at(step_kernels::total), {items}, {totals},
               step_kernels::reduction_scratch_bytes);
    CHECK(runner.read(totals)[0] == 1250);
    CHECK(runner.read(totals)[1] == 5000);
  }

  TEST_CASE("ops that take padded rows give what they do on dense ones") {
    auto const labels = ints({3}, {0, 18, 7});
    for (auto const& one : {OpCase{"linear", "{features: 19}", {floats({3, 16}, 1)}},
                            OpCase{"linear", "{features: 16}", {floats({3, 19}, 1)}},
                            OpCase{"cross_entropy", "{}", {floats({3, 19}, 1), labels}},
                            OpCase{"correct", "{}", {floats({3, 19}, 1), labels}}}) {
      INFO(one.op, " ", one.options);
      auto const node = build(one, DType::bf16)[0];
      REQUIRE(node.op->kernel.padded_rows);
      std::vector calls = {forward_call(node)};
      auto const outputs = run(calls[0]);
      for (auto const& gradient :
           node.op->gradients ? node.op->gradients(node.site) : std::vector<Gradient>{})
        calls.push_back(gradient_call(node, gradient, outputs, {random_array(outputs[0].type, 1)}));
      for (auto const& call : calls)
        check_close(run_padded(call, 19, 24)[0], run(call)[0], tolerance(DType::bf16));
    }
  }
}

}  // namespace keel::test
