#include <doctest/doctest.h>

#include "device/cuda/architecture.hpp"
#include "device/runtime.hpp"
#include "doubles.hpp"
#include "kernels/cuda/products.hpp"
#include "kernels/cuda/trial.hpp"
#include "kernels/vendor.hpp"

namespace keel::cuda {
namespace {

struct Bench {
  explicit Bench(std::size_t bytes = 1 << 20)
      : workspace(static_cast<std::int64_t>(bytes), nullptr) {
    launch.scratch = {workspace.data(), bytes};
    launch.space = execution_space(false);
    synchronize(nullptr);
  }

  DeviceMemory workspace;
  Launch launch;
};

/// The row-major definition, written out.
std::vector<float> expected_product(Gemm const& p, std::vector<float> const& a,
                                    std::vector<float> const& b, std::vector<float> c) {
  auto const at = [](Matrix const& matrix, std::int64_t item, std::int64_t row,
                     std::int64_t column) {
    if (matrix.transposed) std::swap(row, column);
    return item * matrix.batch_stride + row * matrix.stride + column;
  };
  for (std::int64_t item = 0; item < p.batch; ++item) {
    for (std::int64_t i = 0; i < p.m * p.n; ++i) {
      double sum = 0;
      for (std::int64_t k = 0; k < p.k; ++k)
        sum += double{a[at(p.a, item, i / p.n, k)]} * b[at(p.b, item, k, i % p.n)];
      float& result = c[at(p.c, item, i / p.n, i % p.n)];
      result = static_cast<float>(p.alpha * sum + (p.accumulate ? result : 0));
    }
  }
  return c;
}

}  // namespace

TEST_SUITE("doubles.kernels") {
  TEST_CASE("row-major products map onto column-major cuBLAS, and the portable product agrees") {
    Bench const bench;
    for (DType const dtype : {DType::f32, DType::bf16, DType::f16}) {
      for (int variant = 0; variant < 32; ++variant) {
        CAPTURE(variant);
        auto const bit = [&](int index) { return (variant >> index & 1) == 1; };
        TrialTensor const a(dtype, 300, 1);
        TrialTensor const b(dtype, 300, 2);
        TrialTensor const c(DType::f32, 300, 3);
        Gemm const product{.m = 3,
                           .n = 5,
                           .k = 7,
                           .a = {a.data(), dtype, 8, bit(0), 70},
                           .b = {b.data(), dtype, 9, bit(1), 80},
                           .c = {c.data(), DType::f32, 6, false, 20},
                           .alpha = -0.5,
                           .accumulate = bit(2),
                           .batch = bit(3) ? 3 : 1};
        // The numbers have so few bits that every order of adding them is exact.
        auto const expected = expected_product(product, a.read(), b.read(), c.read());
        if (bit(4)) {
          portable_gemm(bench.launch, product);
        } else {
          cublas_gemm(product, bench.launch.scratch, false);
        }
        bool const same = c.read() == expected;
        CHECK(same);
      }
    }
  }

  TEST_CASE("cuBLAS uses TF32 only on request, and always the same workspace") {
    Bench bench;
    TrialTensor const a(DType::f32, 4, 1);
    TrialTensor const c(DType::f32, 4, 2);
    // Matrices of one row, whose strides mean nothing.
    Gemm const product{.m = 1, .n = 4, .k = 1, .a = {a.data()}, .b = {a.data()}, .c = {c.data()}};
    for (bool const tf32 : {true, false}) {
      bench.launch.step.tf32 = tf32;
      cuda::gemm(bench.launch, product, bench.launch.scratch);
      CHECK(doubles::cublas().last_was_tf32 == tf32);
    }
    CHECK(doubles::cublas().last_workspace_bytes == 128 << 10);
    CHECK(c.read()[3] == a.read()[0] * a.read()[3]);
  }

  TEST_CASE("a cuBLAS that gives wrong results is dropped") {
    Bench const bench;
    CHECK(cublas_agrees(bench.launch, DType::f16, DType::f16, bench.launch.scratch));
    TrialTensor const a(DType::f16, 4, 1);
    TrialTensor const c(DType::f32, 4, 2);
    Gemm const product{.m = 2,
                       .n = 2,
                       .k = 2,
                       .a = {a.data(), DType::f16, 2},
                       .b = {a.data(), DType::f16, 2},
                       .c = {c.data(), DType::f32, 2}};
    doubles::cublas().wrong_results = true;
    cuda::gemm(bench.launch, product, bench.launch.scratch);
    doubles::cublas().wrong_results = false;
    bool const right = c.read() == expected_product(product, a.read(), a.read(), c.read());
    CHECK(right);
  }

  TEST_CASE("a build for another GPU says so, and how to mend it") {
    cudaDeviceProp const h100{"NVIDIA H100", 9, 0};
    CHECK_NOTHROW(require_architecture(h100, 90));
    CHECK_NOTHROW(require_architecture({"NVIDIA L4", 8, 9}, 80));
    CHECK_THROWS_WITH(require_architecture(h100, 80),
                      "this build is for sm_80, but the NVIDIA H100 is sm_90: build with "
                      "tools/build --cuda --gpu sm_90.");
    CHECK_THROWS(require_architecture({"NVIDIA A100", 8, 0}, 86));
  }
}

}  // namespace keel::cuda
