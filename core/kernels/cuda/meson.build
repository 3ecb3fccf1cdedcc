backend_sources += files(
  'attention.cpp',
  'cublas_gemm.cpp',
  'epilogues.cpp',
  'fused_attention.cpp',
  'gemm.cpp',
  'trial.cpp',
)
backend_sources += files(emulate_gpu ? '../../../tests/emulator/gpu/cudnn.cpp' : 'cudnn_attention.cpp')

kokkos_sources += files(
  'attention_tiles.cpp',
  'portable_gemm.cpp',
)
