// Products with one of cuBLASLt's epilogues, each of which has a trial first.

#include <fmt/core.h>

#include <cmath>
#include <map>

#include "kernels/cuda/products.hpp"
#include "kernels/cuda/trial.hpp"
#include "kernels/vendor.hpp"

namespace keel::cuda {
namespace {

using Kind = Epilogue::Kind;

float gelu_tanh_slope(float x) {
  constexpr float linear = 0.79788456F, cubic = linear * 0.044715F;
  float const t = std::tanh(x * (linear + cubic * x * x));
  return (1 + t + x * (1 - t * t) * (linear + 3 * cubic * x * x)) / 2;
}

enum class Verdict { right, wrong, no_kernel };

/// Compares a small product of the same kind with a portable one that the host finishes.
Verdict try_out(Launch const& launch, Gemm const& like, Kind kind, std::span<std::byte> workspace) {
  constexpr std::int64_t m = 24, n = 40, k = 56;
  DType const dtype = like.a.dtype;
  TrialTensor const a(dtype, m * k, 1);
  TrialTensor const b(dtype, n * k, 2);
  TrialTensor const plain(like.c.dtype, m * n, 3);
  TrialTensor const seen(like.c.dtype, m * n, 3);
  TrialTensor const operand(like.c.dtype, kind == Kind::row_sums ? m : m * n, 4);
  Gemm product{.m = m,
               .n = n,
               .k = k,
               .a = {a.data(), dtype, like.a.transposed ? m : k, like.a.transposed},
               .b = {b.data(), dtype, like.b.transposed ? k : n, like.b.transposed},
               .c = {plain.data(), like.c.dtype, n},
               .accumulate = kind == Kind::row_sums};
  portable_gemm(launch, product);
  product.c.data = seen.data();
  if (!cublas_gemm_with(product, {kind, operand.data()}, workspace, false))
    return Verdict::no_kernel;

  auto expected = plain.read();
  auto const others = operand.read();
  for (std::int64_t i = 0; i < m * n; ++i) {
    if (kind == Kind::bias) expected[i] += others[i % n];
    if (kind == Kind::gelu_gradient) expected[i] *= gelu_tanh_slope(others[i]);
  }
  if (!agree(seen.read(), expected, like.c.dtype)) return Verdict::wrong;
  if (kind != Kind::row_sums) return Verdict::right;
  std::vector<float> sums(m);
  auto const terms = a.read();
  for (std::int64_t i = 0; i < m * k; ++i) sums[like.a.transposed ? i % m : i / k] += terms[i];
  return agree(others, sums, DType::f32) ? Verdict::right : Verdict::wrong;
}

bool is_trusted(Launch const& launch, Gemm const& product, Kind kind,
                std::span<std::byte> workspace) {
  static std::map<std::pair<DType, Kind>, Verdict> verdicts;
  auto const [entry, untried] = verdicts.try_emplace({product.a.dtype, kind});
  if (!untried) return entry->second == Verdict::right;
  entry->second = try_out(launch, product, kind, workspace);
  if (entry->second == Verdict::wrong) {
    constexpr std::array names = {"bias", "gradient of a bias", "gradient of GELU"};
    warn_dropped(fmt::format("cuBLASLt's {} for {}", names.at(static_cast<int>(kind)),
                             to_string(product.a.dtype)),
                 "it gave a wrong result on a small product");
  }
  return entry->second == Verdict::right;
}

}  // namespace

bool gemm_with_bias(Launch const& launch, Gemm const& product, void const* bias,
                    std::span<std::byte> scratch) {
  if (product.a.dtype != product.c.dtype || !is_trusted(launch, product, Kind::bias, scratch))
    return false;
  for (Gemm part : aligned_parts(product)) {
    if (part.k != product.k || part.m != product.m) return false;
    auto const skipped =
        static_cast<std::byte*>(part.c.data) - static_cast<std::byte*>(product.c.data);
    auto const* const own_bias = static_cast<std::byte const*>(bias) + skipped;
    part.accumulate = false;
    if (!cublas_gemm_with(part, {Kind::bias, own_bias}, scratch, launch.step.tf32)) return false;
  }
  return true;
}

bool gemm_with(Launch const& launch, Gemm const& product, Epilogue const& epilogue,
               std::span<std::byte> scratch) {
  bool const suits_tensor_cores = (product.a.stride | product.b.stride | product.c.stride) % 8 == 0;
  return suits_tensor_cores && is_trusted(launch, product, epilogue.kind, scratch) &&
         cublas_gemm_with(product, epilogue, scratch, launch.step.tf32);
}

}  // namespace keel::cuda
