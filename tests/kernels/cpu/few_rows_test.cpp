#include "kernels/cpu/few_rows.hpp"

#include <doctest/doctest.h>

#include <keel/random.hpp>

#include "../../support/kernel_runner.hpp"
#include "device/runtime.hpp"
#include "kernels/gemm.hpp"

namespace keel::test {

TEST_SUITE("kernels.few_rows") {
  TEST_CASE("a row of a product has the same bits however many rows there are") {
    constexpr std::int64_t most = 100;
    constexpr std::int64_t n = 301;
    constexpr std::int64_t k = 587;
    auto const random = [](std::int64_t count, std::uint64_t key) {
      std::vector<double> values(count);
      for (std::int64_t i = 0; i < count; ++i) values[i] = RandomStream(key, 0, 0).normal(i);
      return values;
    };
    enum class Start { nothing, bias, itself };
    for (DType const dtype : {DType::f32, DType::bf16, DType::f16}) {
      KernelRunner runner;
      auto const a = runner.tensor(dtype, {most, k}, random(most * k, 1));
      auto const b = runner.tensor(dtype, {n, k}, random(n * k, 2));
      auto const bias = runner.tensor(dtype, {n}, random(n, 3));
      auto const before = random(most * n, 4);
      for (Start const start : {Start::nothing, Start::bias, Start::itself}) {
        auto const first_rows = [&](std::int64_t m) {
          auto const c = runner.tensor(dtype, {m, n}, {before.begin(), before.begin() + m * n});
          Gemm const product{m,
                             n,
                             k,
                             {a.data, dtype, k},
                             {b.data, dtype, k, true},
                             {c.data, dtype, n},
                             1,
                             start == Start::itself};
          if (dtype == DType::f32) CHECK(cpu::has_few_rows(product) == (m < most));
          runner.run(
              [&](Launch const& launch) {
                gemm_with_bias(launch, product, start == Start::bias ? bias.data : nullptr,
                               launch.scratch);
              },
              {}, {}, gemm_scratch_bytes(m, n, k, this_target()));
          return runner.read(c);
        };
        auto const all = first_rows(most);
        for (std::int64_t const m : {1, 2, 3, 4, 5, 6, 7, 16, 33, 64})
          CHECK_MESSAGE(first_rows(m) == std::vector(all.begin(), all.begin() + m * n), m, " rows");
      }
    }
  }
}

}  // namespace keel::test
