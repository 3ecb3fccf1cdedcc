#include <doctest/doctest.h>

#include "../harness.hpp"
#include "kernels/vendor.hpp"

using namespace keel;
using namespace keel::test;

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

  TEST_CASE("a weight's gradient over many tokens has the same bits on one thread and on several") {
    constexpr std::int64_t m = 130, n = 300, k = 771;
    auto const gradient = [](int threads) {
      KernelCall call{
          .inputs = {random_array({DType::f32, {k, m}}, 1), random_array({DType::f32, {k, n}}, 2)},
          .outputs = {random_array({DType::f32, {m, n}}, 3)},
          .scratch_bytes = gemm_scratch_bytes(m, n, k, {.threads = threads}),
          .accumulate = true};
      call.kernel = [](Launch const& launch) {
        gemm(launch, {m,
                      n,
                      k,
                      {launch.inputs[0].data, DType::f32, m, true},
                      {launch.inputs[1].data, DType::f32, n},
                      {launch.outputs[0].data, DType::f32, n},
                      1,
                      true});
      };
      return run(call)[0].values;
    };
    CHECK(gradient(1) == gradient(16));
  }
}
