#include <fmt/core.h>

#include <map>

#include "kernels/cuda/products.hpp"
#include "kernels/cuda/trial.hpp"
#include "kernels/vendor.hpp"

namespace keel::cuda {
namespace {

/// The same matrix, from this row and column of the operand on.
Matrix from(Matrix matrix, std::int64_t row, std::int64_t column) {
  if (matrix.transposed) std::swap(row, column);
  matrix.data =
      static_cast<std::byte*>(matrix.data) + (row * matrix.stride + column) * size_of(matrix.dtype);
  return matrix;
}

bool tables_agree(Launch const& launch, DType input) {
  constexpr std::int64_t side = 24, size = side * side;
  TrialTensor const a(input, 2 * size, 1);
  TrialTensor const b(input, 2 * size, 2);
  TrialTensor const expected(DType::f32, 2 * size, 3);
  TrialTensor const seen(DType::f32, 2 * size, 3);
  Gemm products{.m = side,
                .n = side,
                .k = side,
                .a = {a.data(), input, side, true, size},
                .b = {b.data(), input, side, false, size},
                .c = {expected.data(), DType::f32, side, false, size},
                .accumulate = true,
                .batch = 2};
  portable_gemm(launch, products);
  products.c.data = seen.data();
  std::vector<void*> addresses;
  DeviceMemory const tables(6 * sizeof(void*), kernel_stream());
  for (Matrix* const matrix : {&products.a, &products.b, &products.c}) {
    auto* const first = static_cast<std::byte*>(matrix->data);
    matrix->data = tables.data() + addresses.size() * sizeof(void*);
    addresses.insert(addresses.end(), {first, first + size * size_of(matrix->dtype)});
  }
  enqueue_copy(tables.data(), addresses.data(), 6 * sizeof(void*), kernel_stream());
  cublas_gemm_by_tables(products, launch.scratch, false);
  return agree(seen, expected, DType::f32);
}

}  // namespace

bool trusts_tables(Launch const& launch, DType input) {
  static std::map<DType, bool> trusted;
  auto const [verdict, untried] = trusted.try_emplace(input);
  if (untried) {
    verdict->second = tables_agree(launch, input);
    if (!verdict->second) {
      warn_dropped(fmt::format("cuBLAS's batch of products for {}", to_string(input)),
                   "it gave a wrong result on a small one");
    }
  }
  return verdict->second;
}

std::vector<Gemm> aligned_parts(Gemm const& product) {
  constexpr std::int64_t unit = 8;
  auto const& [m, n, k, a, b, c, alpha, accumulate, batch] = product;
  if (a.dtype == DType::f32 || batch > 1 || (a.stride | b.stride | c.stride) % unit != 0)
    return {product};
  auto const is_odd = [](std::int64_t size) { return size > unit && size % unit != 0; };
  Gemm most = product;
  Gemm few = product;
  if (is_odd(n)) {
    most.n -= few.n %= unit;
    few.b = from(b, 0, most.n);
    few.c = from(c, 0, most.n);
  } else if (a.transposed && is_odd(m)) {
    most.m -= few.m %= unit;
    few.a = from(a, most.m, 0);
    few.c = from(c, most.m, 0);
  } else if ((!a.transposed || b.transposed) && is_odd(k)) {
    most.k -= few.k %= unit;
    few.a = from(a, 0, most.k);
    few.b = from(b, most.k, 0);
    most.accumulate = true;
  } else {
    return {product};
  }
  return {few, most};
}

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
  for (Gemm const& part : aligned_parts(product)) cublas_gemm(part, scratch, launch.step.tf32);
}

}  // namespace keel::cuda
