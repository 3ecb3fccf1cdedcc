#include <cublas_v2.h>

#include <algorithm>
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

}  // namespace

void cublas_gemm(Gemm const& product, std::span<std::byte> workspace, bool tf32) {
  auto const& [m, n, k, a, b, c, alpha, accumulate, batch] = product;
  // The workspace's size steers the choice of algorithm, so it must not depend on the plan.
  auto const planned = gemm_scratch_bytes(m, n, k, {Target::Kind::cuda});
  check(cublasSetWorkspace(handle(), workspace.data(),
                           std::min<std::size_t>(workspace.size(), planned)));
  float const beta = accumulate ? 1 : 0;
  auto const compute =
      tf32 && a.dtype == DType::f32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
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
