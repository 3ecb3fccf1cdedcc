#include "kernels/cuda/products.hpp"

#include <doctest/doctest.h>

#include "../kernels/harness.hpp"
#include "kernels/vendor.hpp"

namespace keel::test {
namespace {

constexpr Index stride = 40;

/// Runs a product of parts of three [stride, stride] matrices, of which the last is added to.
Array product_by(Gemm const& sizes, DType dtype,
                 std::function<void(Launch const&, Gemm const&)> const& multiply) {
  TensorType const type{dtype, {stride, stride}};
  auto const kernel = [&](Launch const& launch) {
    Gemm product = sizes;
    product.a = {launch.inputs[0].data, dtype, stride, sizes.a.transposed};
    product.b = {launch.inputs[1].data, dtype, stride, sizes.b.transposed};
    product.c = {launch.outputs[0].data, dtype, stride};
    multiply(launch, product);
  };
  return run({.kernel = kernel,
              .inputs = {random_array(type, 1), random_array(type, 2), random_array(type, 3)},
              .outputs = {random_array(type, 4)},
              .scratch_bytes = 4 << 20,
              .accumulate = true})[0];
}

}  // namespace

TEST_SUITE("cuda.products") {
  TEST_CASE("cuBLAS agrees with the portable product when an odd edge is split off") {
    for (Gemm sizes : {Gemm{.m = 16, .n = 19, .k = 24}, Gemm{.m = 16, .n = 24, .k = 35},
                       Gemm{.m = 27, .n = 16, .k = 24}}) {
      for (int variant = 0; variant < 8; ++variant) {
        INFO(sizes.m, " x ", sizes.n, " x ", sizes.k, ", variant ", variant);
        sizes.a.transposed = variant % 2 == 1;
        sizes.b.transposed = variant / 2 % 2 == 1;
        sizes.accumulate = variant / 4 == 1;
        auto const seen = product_by(sizes, DType::bf16, [](Launch const& launch, Gemm const& p) {
          auto const most = cuda::aligned_parts(p).back();
          CHECK(((p.a.transposed ? most.m : most.k) | (p.b.transposed ? most.k : 0) | most.n) % 8 ==
                0);
          cuda::gemm(launch, p, launch.scratch);
        });
        check_close(seen, product_by(sizes, DType::bf16, cuda::portable_gemm),
                    tolerance(DType::bf16));
      }
    }
  }

  TEST_CASE("cuBLASLt adds a bias to each row") {
    Gemm const sizes{.m = 5, .n = 19, .k = 24, .b = {.transposed = true}};
    for (DType const dtype : {DType::f32, DType::bf16, DType::f16}) {
      auto expected = product_by(sizes, dtype, cuda::portable_gemm);
      auto const bias = random_array(expected.type, 3);
      for (Index i = 0; i < sizes.m * sizes.n; ++i)
        expected.values[i / sizes.n * stride + i % sizes.n] += bias.values[i % sizes.n];
      auto const seen = product_by(sizes, dtype, [](Launch const& launch, Gemm const& p) {
        CHECK(cuda::gemm_with_bias(launch, p, launch.inputs[2].data, launch.scratch));
      });
      check_close(seen, expected, tolerance(dtype));
    }
  }
}

}  // namespace keel::test
