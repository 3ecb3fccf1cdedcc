// cuBLAS's GEMM as its manual defines it: by columns, with its rules for leading dimensions.

#include <cublasLt.h>
#include <cublas_v2.h>

#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <keel/half.hpp>
#include <set>
#include <span>

#include "doubles.hpp"

struct cublasLtMatrixLayout {
  cudaDataType_t type;
  std::int64_t rows, columns, ld;
};

struct cublasLtMatmulDesc {
  cublasComputeType_t compute;
  cublasOperation_t op_a = CUBLAS_OP_N, op_b = CUBLAS_OP_N;
  std::uint32_t epilogue = 0;
  void* bias = nullptr;
  void const* aux = nullptr;
  std::int64_t aux_ld = 0;
};

struct cublasContext {
  cudaStream_t stream = nullptr;
  cublasMath_t mode = CUBLAS_DEFAULT_MATH;
  void* workspace = nullptr;
  cublasLtMatmulDesc light = {};  // for cuBLASLt's epilogue
  bool by_tables = false;         // the operands are tables of addresses
};

struct cublasLtMatmulPreference {
  std::uint64_t workspace_bytes = 0;
  std::uint32_t reductions = ~0U;
  std::uint32_t alignment = 256;
};

namespace {

float load(void const* matrix, cudaDataType_t type, std::int64_t index) {
  if (type == CUDA_R_16BF) return static_cast<keel::BFloat16 const*>(matrix)[index];
  if (type == CUDA_R_16F) return static_cast<keel::Float16 const*>(matrix)[index];
  return static_cast<float const*>(matrix)[index];
}

void store(void* matrix, cudaDataType_t type, std::int64_t index, float value) {
  if (type == CUDA_R_16BF) static_cast<keel::BFloat16*>(matrix)[index] = value;
  if (type == CUDA_R_16F) static_cast<keel::Float16*>(matrix)[index] = value;
  if (type == CUDA_R_32F) static_cast<float*>(matrix)[index] = value;
}

std::int64_t place(cublasOperation_t op, std::int64_t row, std::int64_t column, std::int64_t ld) {
  return op == CUBLAS_OP_N ? row + column * ld : column + row * ld;
}

float gelu_slope(double x) {
  auto const gelu = [](double at) {
    return at / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (at + 0.044715 * at * at * at)));
  };
  return static_cast<float>((gelu(x + 1e-6) - gelu(x - 1e-6)) / 2e-6);
}

/// A GPU would fault on a bad address, and race on a result that two products share.
void check_tables(std::array<void const*, 3> const& tables, std::int64_t batch) {
  auto const require = [](bool holds, char const* otherwise) {
    if (holds) return;
    std::fprintf(stderr, "ERROR: in a batch of products, %s\n", otherwise);
    std::abort();
  };
  for (void const* const table : tables) {
    require(keel::doubles::is_device_memory(table, batch * sizeof(void*)),
            "a table is on the host");
    for (void* const matrix : std::span(static_cast<void* const*>(table), batch)) {
      require(keel::doubles::is_device_memory(matrix, 1), "a matrix is not in device memory");
      require(reinterpret_cast<std::uintptr_t>(matrix) % 16 == 0, "a matrix is misaligned");
    }
  }
  auto const* const results = static_cast<void* const*>(tables[2]);
  require(std::ssize(std::set(results, results + batch)) == batch, "two write the same matrix");
}

template <class T>
cublasStatus_t assign(T& field, void const* value, std::size_t bytes) {
  if (bytes != sizeof(T)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t destroy(T* descriptor) {
  delete descriptor;
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

keel::doubles::CublasControls& keel::doubles::cublas() {
  static CublasControls controls;
  return controls;
}

char const* cublasGetStatusString(cublasStatus_t /*status*/) { return "an invalid value"; }

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  handle->workspace = nullptr;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  handle->mode = mode;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, std::size_t bytes) {
  if (reinterpret_cast<std::uintptr_t>(workspace) % 256 != 0 ||
      !keel::doubles::is_device_memory(workspace, bytes)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  handle->workspace = workspace;
  keel::doubles::cublas().last_workspace_bytes = bytes;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, std::int64_t m,
    std::int64_t n, std::int64_t k, void const* alpha, void const* a, cudaDataType_t a_type,
    std::int64_t lda, long long a_stride, void const* b, cudaDataType_t b_type, std::int64_t ldb,
    long long b_stride, void const* beta, void* c, cudaDataType_t c_type, std::int64_t ldc,
    long long c_stride, std::int64_t batch, cublasComputeType_t compute,
    cublasGemmAlgo_t /*algorithm*/) {
  bool const valid = lda >= (op_a == CUBLAS_OP_N ? m : k) && ldb >= (op_b == CUBLAS_OP_N ? k : n) &&
                     ldc >= m && a_type == b_type && (c_type == a_type || c_type == CUDA_R_32F) &&
                     (compute == CUBLAS_COMPUTE_32F || a_type == CUDA_R_32F);
  // cuBLAS would accept a call without these, but allocate for itself and sum in 16 bits.
  bool const careful = handle->workspace != nullptr &&
                       handle->mode == CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
  if (!valid || !careful) return CUBLAS_STATUS_INVALID_VALUE;

  auto& controls = keel::doubles::cublas();
  ++controls.products;
  auto const lengths = (op_a == CUBLAS_OP_N ? m : k) | (op_b == CUBLAS_OP_N ? k : n) | m;
  double const flops = 2.0 * static_cast<double>(batch * m * n * k);
  controls.flops += flops;
  if ((lengths | lda | ldb | ldc) % 8 != 0) controls.misaligned_flops += flops;
  auto const light = handle->light;
  controls.last_was_tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  float const scale = *static_cast<float const*>(alpha) * (controls.wrong_results ? 1.25F : 1);
  float const kept = *static_cast<float const*>(beta);
  keel::doubles::enqueue(handle->stream, [=, by_tables = handle->by_tables] {
    if (by_tables) check_tables({a, b, c}, batch);
    auto const of_item = [&](auto* operand, std::int64_t item) -> decltype(operand) {
      return by_tables ? static_cast<void* const*>(operand)[item] : operand;
    };
    for (std::int64_t index = 0; index < batch * m * n; ++index) {
      auto const item = index / (m * n);
      auto const row = index % m;
      auto const column = index / m % n;
      float sum = 0;
      float of_b = 0;
      for (std::int64_t i = 0; i < k; ++i) {
        float const right =
            load(of_item(b, item), b_type, item * b_stride + place(op_b, i, column, ldb));
        sum += load(of_item(a, item), a_type, item * a_stride + place(op_a, row, i, lda)) * right;
        of_b += right;
      }
      auto const at = item * c_stride + row + column * ldc;
      sum *= scale;
      if (light.epilogue == CUBLASLT_EPILOGUE_BIAS) sum += load(light.bias, c_type, row);
      if (light.epilogue == CUBLASLT_EPILOGUE_BGRADB) store(light.bias, c_type, column, of_b);
      if (light.epilogue == CUBLASLT_EPILOGUE_DGELU)
        sum *= gelu_slope(load(light.aux, c_type, row + column * light.aux_ld));
      void* const result = of_item(c, item);
      store(result, c_type, at, sum + (kept == 0 ? 0 : kept * load(result, c_type, at)));
    }
    return true;
  });
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t op_a,
                               cublasOperation_t op_b, std::int64_t m, std::int64_t n,
                               std::int64_t k, void const* alpha, void const* a,
                               cudaDataType_t a_type, std::int64_t lda, void const* b,
                               cudaDataType_t b_type, std::int64_t ldb, void const* beta, void* c,
                               cudaDataType_t c_type, std::int64_t ldc, cublasComputeType_t compute,
                               cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx_64(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b,
                                       b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, compute,
                                       algorithm);
}

cublasStatus_t cublasGemmBatchedEx_64(cublasHandle_t handle, cublasOperation_t op_a,
                                      cublasOperation_t op_b, std::int64_t m, std::int64_t n,
                                      std::int64_t k, void const* alpha, void const* const a[],
                                      cudaDataType_t a_type, std::int64_t lda,
                                      void const* const b[], cudaDataType_t b_type,
                                      std::int64_t ldb, void const* beta, void* const c[],
                                      cudaDataType_t c_type, std::int64_t ldc, std::int64_t batch,
                                      cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  cublasContext context = *handle;
  context.by_tables = true;
  return cublasGemmStridedBatchedEx_64(&context, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b,
                                       b_type, ldb, 0, beta, const_cast<void**>(c), c_type, ldc, 0,
                                       batch, compute, algorithm);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType_t type,
                                          std::int64_t rows, std::int64_t columns,
                                          std::int64_t ld) {
  *layout = new cublasLtMatrixLayout{type, rows, columns, ld};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmul, cublasComputeType_t compute,
                                        cudaDataType_t /*scale*/) {
  *matmul = new cublasLtMatmulDesc{compute};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  *preference = new cublasLtMatmulPreference;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy(layout);
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmul) { return destroy(matmul); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy(preference);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmul,
                                              cublasLtMatmulDescAttributes_t name,
                                              void const* value, std::size_t bytes) {
  if (name == CUBLASLT_MATMUL_DESC_TRANSA) return assign(matmul->op_a, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_TRANSB) return assign(matmul->op_b, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE) return assign(matmul->epilogue, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER) return assign(matmul->aux, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD) return assign(matmul->aux_ld, value, bytes);
  return assign(matmul->bias, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    void const* value, std::size_t bytes) {
  if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
    return assign(preference->workspace_bytes, value, bytes);
  if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
    return assign(preference->reductions, value, bytes);
  return assign(preference->alignment, value, bytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t matmul, cublasLtMatrixLayout_t a,
    cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preference, int /*wanted*/,
    cublasLtMatmulHeuristicResult_t* /*results*/, int* found) {
  auto const turned = [](cublasLtMatrixLayout layout, cublasOperation_t op) {
    if (op == CUBLAS_OP_T) std::swap(layout.rows, layout.columns);
    return layout;
  };
  auto const left = turned(*a, matmul->op_a);
  auto const right = turned(*b, matmul->op_b);
  bool const aux_fits = matmul->epilogue != CUBLASLT_EPILOGUE_DGELU ||
                        (matmul->aux_ld % 8 == 0 && matmul->aux_ld >= d->rows);
  bool const fits =
      aux_fits && left.rows == d->rows && left.columns == right.rows && right.columns == d->columns;
  *found = preference->reductions == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE ? 1 : 0;
  return fits ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t matmul,
                              void const* alpha, void const* a, cublasLtMatrixLayout_t a_layout,
                              void const* b, cublasLtMatrixLayout_t b_layout, void const* beta,
                              void const* /*c*/, cublasLtMatrixLayout_t /*c_layout*/, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              cublasLtMatmulAlgo_t const* /*algorithm*/, void* workspace,
                              std::size_t /*workspace_bytes*/, cudaStream_t stream) {
  cublasContext context{stream, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION, workspace,
                        *matmul};
  auto const k = matmul->op_a == CUBLAS_OP_N ? a_layout->columns : a_layout->rows;
  return cublasGemmEx_64(&context, matmul->op_a, matmul->op_b, d_layout->rows, d_layout->columns, k,
                         alpha, a, a_layout->type, a_layout->ld, b, b_layout->type, b_layout->ld,
                         beta, d, d_layout->type, d_layout->ld, matmul->compute,
                         CUBLAS_GEMM_DEFAULT);
}
