#include <cublasLt.h>
#include <cublas_v2.h>

#include <algorithm>
#include <memory>
#include <stdexcept>

#include "device/cuda/handles.hpp"
#include "kernels/cuda/products.hpp"

namespace keel::cuda {
namespace {

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error(std::string("cuBLAS failed: ") + cublasGetStatusString(status));
}

/// It lives as long as the process, like the stream that it is tied to.
cublasHandle_t handle() {
  static auto* const made = [] {
    cublasHandle_t fresh = nullptr;
    check(cublasCreate(&fresh));
    check(cublasSetStream(fresh, kernel_stream()));
    // Otherwise a product that is split along k may add its parts in 16 bits.
    check(cublasSetMathMode(fresh, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
    return fresh;
  }();
  return made;
}

cudaDataType_t type_of(Matrix const& matrix) {
  if (matrix.dtype == DType::f32) return CUDA_R_32F;
  return matrix.dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_16F;
}

cublasOperation_t operation(Matrix const& matrix) {
  return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

/// A matrix of one stored row may come with any stride, but cuBLAS wants a whole row's at least.
std::int64_t leading(Matrix const& matrix, std::int64_t rows, std::int64_t columns) {
  return std::max(matrix.stride, matrix.transposed ? rows : columns);
}

/// The workspace's size steers the choice of algorithm, so it must not depend on the plan.
std::size_t usable_bytes(Gemm const& product, std::span<std::byte> workspace) {
  auto const planned = gemm_scratch_bytes(product.m, product.n, product.k, {Target::Kind::cuda});
  return std::min<std::size_t>(workspace.size(), planned);
}

cublasComputeType_t compute_type(Gemm const& product, bool tf32) {
  return tf32 && product.a.dtype == DType::f32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

/// Owns one of cuBLASLt's descriptors.
template <class Handle>
using Descriptor = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

Descriptor<cublasLtMatrixLayout_t> layout_of(Matrix const& matrix, std::int64_t rows,
                                             std::int64_t columns) {
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublasLtMatrixLayoutCreate(&layout, type_of(matrix), matrix.transposed ? rows : columns,
                                   matrix.transposed ? columns : rows,
                                   leading(matrix, rows, columns)));
  return {layout, cublasLtMatrixLayoutDestroy};
}

Descriptor<cublasLtMatmulDesc_t> with_epilogue(Gemm const& product, Epilogue const& epilogue,
                                               bool tf32) {
  cublasLtMatmulDesc_t made = nullptr;
  check(cublasLtMatmulDescCreate(&made, compute_type(product, tf32), CUDA_R_32F));
  Descriptor<cublasLtMatmulDesc_t> owner(made, cublasLtMatmulDescDestroy);
  auto const set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
    check(cublasLtMatmulDescSetAttribute(made, name, &value, sizeof value));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, operation(product.b));
  set(CUBLASLT_MATMUL_DESC_TRANSB, operation(product.a));
  if (epilogue.kind == Epilogue::Kind::gelu_gradient) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_DGELU);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, epilogue.operand);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, leading(product.c, product.m, product.n));
  } else {
    bool const adds = epilogue.kind == Epilogue::Kind::bias;
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, adds ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_BGRADB);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, epilogue.operand);
  }
  return owner;
}

constexpr std::uint32_t least_alignment = 16;

Descriptor<cublasLtMatmulPreference_t> preferences(std::uint64_t workspace_bytes) {
  cublasLtMatmulPreference_t made = nullptr;
  check(cublasLtMatmulPreferenceCreate(&made));
  Descriptor<cublasLtMatmulPreference_t> owner(made, cublasLtMatmulPreferenceDestroy);
  auto const set = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(made, name, &value, sizeof value));
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (auto const name :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(name, least_alignment);
  }
  return owner;
}

bool is_aligned(void const* address) {
  return reinterpret_cast<std::uintptr_t>(address) % least_alignment == 0;
}

}  // namespace

void start_cublas() { handle(); }

bool cublas_gemm_with(Gemm const& product, Epilogue const& epilogue, std::span<std::byte> workspace,
                      bool tf32) {
  auto const& [m, n, k, a, b, c, alpha, accumulate, batch] = product;
  bool const aligned = is_aligned(a.data) && is_aligned(b.data) && is_aligned(c.data) &&
                       is_aligned(epilogue.operand);
  if (batch != 1 || !aligned) return false;
  // A handle of cuBLAS holds one of cuBLASLt, and may stand for it.
  auto* const light = reinterpret_cast<cublasLtHandle_t>(handle());
  auto const bytes = usable_bytes(product, workspace);
  auto const matmul = with_epilogue(product, epilogue, tf32);
  auto const left = layout_of(b, k, n);
  auto const right = layout_of(a, m, k);
  auto const result = layout_of(c, m, n);
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  auto const status =
      cublasLtMatmulAlgoGetHeuristic(light, matmul.get(), left.get(), right.get(), result.get(),
                                     result.get(), preferences(bytes).get(), 1, &best, &found);
  if (status != CUBLAS_STATUS_SUCCESS || found == 0) return false;
  float const beta = accumulate ? 1 : 0;
  check(cublasLtMatmul(light, matmul.get(), &alpha, b.data, left.get(), a.data, right.get(), &beta,
                       c.data, result.get(), c.data, result.get(), &best.algo, workspace.data(),
                       bytes, kernel_stream()));
  return true;
}

void cublas_gemm_by_tables(Gemm const& products, std::span<std::byte> workspace, bool tf32) {
  auto const& [m, n, k, a, b, c, alpha, accumulate, batch] = products;
  check(cublasSetWorkspace(handle(), workspace.data(), usable_bytes(products, workspace)));
  float const beta = accumulate ? 1 : 0;
  auto const table = [](Matrix const& matrix) { return static_cast<void* const*>(matrix.data); };
  check(cublasGemmBatchedEx_64(handle(), operation(b), operation(a), n, m, k, &alpha, table(b),
                               type_of(b), leading(b, k, n), table(a), type_of(a), leading(a, m, k),
                               &beta, table(c), type_of(c), leading(c, m, n), batch,
                               compute_type(products, tf32), CUBLAS_GEMM_DEFAULT));
}

void cublas_gemm(Gemm const& product, std::span<std::byte> workspace, bool tf32) {
  auto const& [m, n, k, a, b, c, alpha, accumulate, batch] = product;
  check(cublasSetWorkspace(handle(), workspace.data(), usable_bytes(product, workspace)));
  float const beta = accumulate ? 1 : 0;
  auto const compute = compute_type(product, tf32);
  // Read by columns, as cuBLAS does, each matrix is its own transpose, and cᵀ = bᵀ · aᵀ.
  if (batch == 1) {
    check(cublasGemmEx_64(handle(), operation(b), operation(a), n, m, k, &alpha, b.data, type_of(b),
                          leading(b, k, n), a.data, type_of(a), leading(a, m, k), &beta, c.data,
                          type_of(c), leading(c, m, n), compute, CUBLAS_GEMM_DEFAULT));
  } else {
    check(cublasGemmStridedBatchedEx_64(
        handle(), operation(b), operation(a), n, m, k, &alpha, b.data, type_of(b), leading(b, k, n),
        b.batch_stride, a.data, type_of(a), leading(a, m, k), a.batch_stride, &beta, c.data,
        type_of(c), leading(c, m, n), c.batch_stride, batch, compute, CUBLAS_GEMM_DEFAULT));
  }
}

}  // namespace keel::cuda
