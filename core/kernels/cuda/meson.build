backend_sources += files(
  'attention.cpp',
  'cublas_gemm.cpp',
  'cudnn_attention.cpp',
  'fused_attention.cpp',
  'gemm.cpp',
  'trial.cpp',
)

kokkos_sources += files('portable_gemm.cpp')
