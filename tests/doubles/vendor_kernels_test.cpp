#include <doctest/doctest.h>

#include "device/runtime.hpp"
#include "doubles.hpp"
#include "kernels/cuda/fused_attention.hpp"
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

/// Stands in for cuDNN with the portable kernels, and can be told to err.
struct Library {
  std::string operator()(Attention problem, bool backward, std::span<std::byte> workspace) {
    Launch const launch{.scratch = workspace, .space = execution_space(false)};
    if (backward) backward_heads.push_back(problem.batch * problem.heads);
    if (backward && wrong_gradients) problem.scale *= 1.5F;
    (backward ? portable::attention_backward : portable::attention_forward)(launch, problem);
    return "";
  }

  bool wrong_gradients = false;
  std::vector<std::int64_t> backward_heads;
};

/// Four examples, with four heads that share two, packed as [q, k, v] along the features.
struct Packed {
  static constexpr std::int64_t tokens = 4 * 9;
  TrialTensor qkv{DType::bf16, tokens * 64, 1};
  TrialTensor d_qkv{DType::bf16, tokens * 64, 2};
  TrialTensor out{DType::bf16, tokens * 32, 3};
  TrialTensor d_out{DType::bf16, tokens * 32, 4};
  TrialTensor log_sum{DType::f32, tokens * 4, 5};

  Attention problem() const {
    auto const part = [](TrialTensor const& packed, int first) {
      return HeadsRef{static_cast<std::uint16_t*>(packed.data()) + first, 64};
    };
    return {.dtype = DType::bf16,
            .batch = 4,
            .queries = 9,
            .keys = 9,
            .heads = 4,
            .kv_heads = 2,
            .head_dim = 8,
            .visibility = {.causal = true},
            .q = part(qkv, 0),
            .k = part(qkv, 32),
            .v = part(qkv, 48),
            .out = {out.data(), 32},
            .log_sum = {log_sum.data(), 4},
            .d_out = {d_out.data(), 32},
            .d_q = part(d_qkv, 0),
            .d_k = part(d_qkv, 32),
            .d_v = part(d_qkv, 48)};
  }
};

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
    Bench bench(33 << 20);
    TrialTensor const a(DType::f32, 4, 1);
    TrialTensor const c(DType::f32, 4, 2);
    // Matrices of one row, whose strides mean nothing.
    Gemm const product{.m = 1, .n = 4, .k = 1, .a = {a.data()}, .b = {a.data()}, .c = {c.data()}};
    for (bool const tf32 : {true, false}) {
      bench.launch.step.tf32 = tf32;
      cuda::gemm(bench.launch, product, bench.launch.scratch);
      CHECK(doubles::cublas().last_was_tf32 == tf32);
    }
    CHECK(doubles::cublas().last_workspace_bytes == 32 << 20);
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

  TEST_CASE("fused attention's backward pass takes as many heads at a time as fit") {
    Bench const bench;
    Packed const whole;
    portable::attention_forward(bench.launch, whole.problem());
    portable::attention_backward(bench.launch, whole.problem());
    constexpr std::int64_t head_bytes = 2 * 128 * 128;
    for (auto const& [room, heads] : {std::pair{3, 2}, {13, 8}, {99, 16}}) {
      Library library;
      FusedAttention fused(std::ref(library), room * head_bytes);
      Packed const sliced;
      CHECK(fused.run(bench.launch, sliced.problem(), false));
      library.backward_heads.clear();
      CHECK(fused.run(bench.launch, sliced.problem(), true));
      bool const evenly = library.backward_heads == std::vector<std::int64_t>(16 / heads, heads);
      CHECK(evenly);
      bool const same = sliced.d_qkv.read() == whole.d_qkv.read();
      CHECK(same);
    }
  }

  TEST_CASE("fused attention leaves to the portable kernels what it cannot do, or does wrong") {
    Bench const bench;
    Packed const packed;
    Attention problem = packed.problem();
    Library library;
    std::int64_t room = 1 << 20;
    std::int32_t const mask = 1;
    SUBCASE("dropout") { problem.dropout = 0.1F; }
    SUBCASE("a mask") { problem.mask = &mask; }
    SUBCASE("a window") { problem.visibility.window = 3; }
    SUBCASE("fp32") { problem.dtype = DType::f32; }
    SUBCASE("an odd stride") { problem.k.token_stride = 60; }
    SUBCASE("too long a sequence") { room = 1; }
    SUBCASE("a wrong result") { library.wrong_gradients = true; }
    auto const before = packed.out.read();
    CHECK_FALSE(FusedAttention(std::ref(library), room).run(bench.launch, problem, false));
    bool const untouched = packed.out.read() == before;
    CHECK(untouched);
  }
}

}  // namespace keel::cuda
