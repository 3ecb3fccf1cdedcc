#include <fmt/core.h>

#include <map>

#include "kernels/cuda/products.hpp"
#include "kernels/cuda/trial.hpp"
#include "kernels/vendor.hpp"

namespace keel::cuda {

bool cublas_agrees(Launch const& launch, DType input, DType output,
                   std::span<std::byte> workspace) {
  constexpr std::int64_t stride = 64;  // more than any size below
  constexpr std::int64_t size = stride * stride;
  TrialTensor const a(input, 2 * size, 1);
  TrialTensor const b(input, 2 * size, 2);
  for (int variant = 0; variant < 4; ++variant) {
    TrialTensor const expected(output, 2 * size, 3);
    TrialTensor const seen(output, 2 * size, 3);
    Gemm product{.m = 24,
                 .n = 40,
                 .k = 56,
                 .a = {a.data(), input, stride, variant % 2 == 1, size},
                 .b = {b.data(), input, stride, variant / 2 == 1, size},
                 .c = {expected.data(), output, stride, false, size},
                 .alpha = 0.5,
                 .accumulate = variant % 2 == 1,
                 .batch = 1 + variant / 2};
    portable_gemm(launch, product);
    product.c.data = seen.data();
    cublas_gemm(product, workspace, false);
    if (!agree(seen, expected, output)) return false;
  }
  return true;
}

void gemm(Launch const& launch, Gemm const& product, std::span<std::byte> scratch) {
  static std::map<std::pair<DType, DType>, bool> trusted;
  DType const input = product.a.dtype;
  auto const [verdict, untried] = trusted.try_emplace({input, product.c.dtype});
  if (untried) {
    verdict->second = cublas_agrees(launch, input, product.c.dtype, scratch);
    if (!verdict->second) {
      warn_dropped(fmt::format("cuBLAS for {}", to_string(input)),
                   "it gave a wrong result on a small product");
    }
  }
  if (!verdict->second) return portable_gemm(launch, product);
  cublas_gemm(product, scratch, launch.step.tf32);
}

}  // namespace keel::cuda
