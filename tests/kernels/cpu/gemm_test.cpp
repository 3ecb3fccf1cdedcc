#include <doctest/doctest.h>

#include "../gemm_cases.hpp"
#include "kernels/vendor.hpp"

using namespace keel;
using namespace keel::test;

// A build uses one of the two for fp32, so the other would otherwise go untested.
TEST_SUITE("kernels.gemm") {
  TEST_CASE("oneDNN's products agree with fp64") {
    check_products([](Launch const& /*launch*/, Gemm const& product) { cpu::onednn_gemm(product); },
                   DType::f32, DType::f32);
  }

  TEST_CASE("packed products agree with fp64") {
    check_products(
        [](Launch const& launch, Gemm const& product) {
          cpu::packed_gemm(launch, product, nullptr, launch.scratch);
        },
        DType::f32, DType::f32);
  }
}
