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

  TEST_CASE(
      "a large product has a share for every thread, in any shape, and a tiny one wakes none") {
    for (std::int64_t const threads : {2, 7, 48, 64}) {
      CHECK(cpu::packed_gemm_threads({1024, 576, 576}, threads) == threads);
      CHECK(cpu::packed_gemm_threads({1024, 49152, 576}, threads) == threads);
      CHECK(cpu::packed_gemm_threads({576, 1536, 1024, {.transposed = true}}, threads) == threads);
      CHECK(cpu::packed_gemm_threads({8, 8, 8}, threads) == 1);
    }
  }

  TEST_CASE("packed products agree with fp64") {
    check_products(
        [](Launch const& launch, Gemm const& product) {
          cpu::packed_gemm(launch, product, nullptr, launch.scratch);
        },
        DType::f32, DType::f32);
  }
}
