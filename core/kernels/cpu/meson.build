backend_sources += files(
  'amx.cpp',
  'attention.cpp',
  'attention_head.cpp',
  'attention_work.cpp',
  'gemm.cpp',
  'instructions.cpp',
  'multiply.cpp',
  'pack.cpp',
  'pack_encoded.cpp',
  'pairs.cpp',
)

kokkos_sources += files('matrix_vector.cpp', 'threads.cpp')
