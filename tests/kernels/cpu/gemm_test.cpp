#include <doctest/doctest.h>

#include "kernels/vendor.hpp"

using namespace keel;

TEST_SUITE("kernels.gemm") {
  TEST_CASE(
      "a large product has a share for every thread, in any shape, and a tiny one wakes none") {
    for (std::int64_t const threads : {2, 7, 48, 64}) {
      CHECK(cpu::packed_gemm_threads({1024, 576, 576}, threads) == threads);
      CHECK(cpu::packed_gemm_threads({1024, 49152, 576}, threads) == threads);
      CHECK(cpu::packed_gemm_threads({576, 1536, 1024, {.transposed = true}}, threads) == threads);
      CHECK(cpu::packed_gemm_threads({8, 8, 8}, threads) == 1);
    }
  }
}
