#pragma once

// As much of cuBLAS's interface as Keel uses. ../cublas.cpp implements it.

#include <cuda_runtime_api.h>

#include <cstdint>

enum cublasStatus_t { CUBLAS_STATUS_SUCCESS, CUBLAS_STATUS_INVALID_VALUE };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T };
enum cublasMath_t { CUBLAS_DEFAULT_MATH, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION };
enum cublasComputeType_t { CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32 };
enum cublasGemmAlgo_t { CUBLAS_GEMM_DEFAULT };
enum cudaDataType_t { CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF };

using cublasHandle_t = struct cublasContext*;

char const* cublasGetStatusString(cublasStatus_t status);
cublasStatus_t cublasCreate(cublasHandle_t* handle);
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream);
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode);
cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, std::size_t bytes);

cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t op_a,
                               cublasOperation_t op_b, std::int64_t m, std::int64_t n,
                               std::int64_t k, void const* alpha, void const* a,
                               cudaDataType_t a_type, std::int64_t lda, void const* b,
                               cudaDataType_t b_type, std::int64_t ldb, void const* beta, void* c,
                               cudaDataType_t c_type, std::int64_t ldc, cublasComputeType_t compute,
                               cublasGemmAlgo_t algorithm);
cublasStatus_t cublasGemmBatchedEx_64(cublasHandle_t handle, cublasOperation_t op_a,
                                      cublasOperation_t op_b, std::int64_t m, std::int64_t n,
                                      std::int64_t k, void const* alpha, void const* const a[],
                                      cudaDataType_t a_type, std::int64_t lda,
                                      void const* const b[], cudaDataType_t b_type,
                                      std::int64_t ldb, void const* beta, void* const c[],
                                      cudaDataType_t c_type, std::int64_t ldc, std::int64_t batch,
                                      cublasComputeType_t compute, cublasGemmAlgo_t algorithm);
cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, std::int64_t m,
    std::int64_t n, std::int64_t k, void const* alpha, void const* a, cudaDataType_t a_type,
    std::int64_t lda, long long a_stride, void const* b, cudaDataType_t b_type, std::int64_t ldb,
    long long b_stride, void const* beta, void* c, cudaDataType_t c_type, std::int64_t ldc,
    long long c_stride, std::int64_t batch, cublasComputeType_t compute,
    cublasGemmAlgo_t algorithm);
