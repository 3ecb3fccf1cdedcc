#include "gemm_cases.hpp"

#include <doctest/doctest.h>

#include "device/runtime.hpp"
#include "harness.hpp"

namespace keel::test {
namespace {

Array stored(Matrix& matrix, Index batch, Index rows, Index columns, std::uint64_t seed) {
  if (matrix.transposed) std::swap(rows, columns);
  matrix.stride = columns + 2 + rows % 2;
  matrix.batch_stride = rows * matrix.stride;
  return random_array({matrix.dtype, {batch, rows, matrix.stride}}, seed);
}

Array expected(Gemm const& g, Array const& a, Array const& b, Array c) {
  Index const a_row = g.a.transposed ? 1 : g.a.stride, a_step = g.a.transposed ? g.a.stride : 1;
  Index const b_column = g.b.transposed ? g.b.stride : 1, b_step = g.b.transposed ? 1 : g.b.stride;
  for (Index row = 0; row < g.batch * g.m; ++row) {
    for (Index j = 0; j < g.n; ++j) {
      double const* left = &a.values[row / g.m * g.a.batch_stride + row % g.m * a_row];
      double const* right = &b.values[row / g.m * g.b.batch_stride + j * b_column];
      double sum = 0;
      for (Index p = 0; p < g.k; ++p) sum += left[p * a_step] * right[p * b_step];
      double& value = c.values[row * g.c.stride + j];
      value = g.alpha * sum + (g.accumulate ? value : 0);
    }
  }
  return c;
}

}  // namespace

void check_products(std::function<void(Launch const&, Gemm const&)> const& multiply, DType operands,
                    DType result) {
  std::vector<Gemm> const sizes = {{1, 1, 1},     {.m = 7, .n = 33, .k = 9, .batch = 3},
                                   {101, 47, 61}, {1201, 5, 3},
                                   {5, 1061, 7},  {14, 19, 531},
                                   {9, 35, 2100}, {.m = 29, .n = 270, .k = 515, .accumulate = true},
                                   {1, 203, 75},  {.m = 70, .n = 40, .k = 102, .batch = 2}};
  for (auto const& size : sizes) {
    for (int form = 0; form < 4; ++form) {
      auto product = size;
      INFO(product.m, " x ", product.n, " x ", product.k, ", form ", form, ", ",
           to_string(operands));
      product.a = {.dtype = operands, .transposed = form % 2 == 1};
      product.b = {.dtype = operands, .transposed = form >= 2};
      product.c = {.dtype = result};
      product.accumulate = size.accumulate || form % 3 == 0;
      product.alpha = (form < 2) == (product.m % 2 == 1) ? 1 : -0.5;
      KernelCall call{
          .inputs = {stored(product.a, product.batch, product.m, product.k, 1),
                     stored(product.b, product.batch, product.k, product.n, 2)},
          .outputs = {stored(product.c, product.batch, product.m, product.n, 3)},
          .scratch_bytes = gemm_scratch_bytes(product.m, product.n, product.k, this_target()),
          .accumulate = true};
      call.kernel = [&](Launch const& launch) {
        product.a.data = launch.inputs[0].data;
        product.b.data = launch.inputs[1].data;
        product.c.data = launch.outputs[0].data;
        multiply(launch, product);
      };
      check_close(run(call)[0], expected(product, call.inputs[0], call.inputs[1], call.outputs[0]),
                  tolerance(result));
    }
  }
}

}  // namespace keel::test
