#include <doctest/doctest.h>

#include <keel/gemm.hpp>

#include "gemm_cases.hpp"

using namespace keel;
using namespace keel::test;

TEST_SUITE("kernels.gemm") {
  TEST_CASE("products of every form agree with fp64") {
    auto const multiply = [](Launch const& launch, Gemm const& product) { gemm(launch, product); };
    check_products(multiply, DType::f32, DType::f32);
    check_products(multiply, DType::bf16, DType::bf16);
    check_products(multiply, DType::bf16, DType::f32);
    check_products(multiply, DType::f16, DType::f32);
  }

  TEST_CASE("a product over nothing is zero") {
    for (bool const accumulate : {false, true}) {
      KernelCall call{.outputs = {Array({DType::f32, {2, 3}}, 5)}, .accumulate = true};
      call.kernel = [&](Launch const& launch) {
        gemm(launch, {.m = 2,
                      .n = 3,
                      .c = {launch.outputs[0].data, DType::f32, 3},
                      .accumulate = accumulate});
      };
      CHECK(run(call)[0].values == std::vector<double>(6, accumulate ? 5 : 0));
    }
  }
}
