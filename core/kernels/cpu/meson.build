backend_sources += files(
  'attention.cpp',
  'attention_work.cpp',
  'gemm.cpp',
  'multiply.cpp',
  'pack.cpp',
)

kokkos_sources += files('matrix_vector.cpp', 'threads.cpp')
