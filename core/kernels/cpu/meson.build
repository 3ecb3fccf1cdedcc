backend_sources += files(
  'amx.cpp',
  'attention.cpp',
  'attention_head.cpp',
  'attention_work.cpp',
  'few_rows.cpp',
  'gemm.cpp',
  'instructions.cpp',
  'multiply.cpp',
  'pack.cpp',
  'pack_encoded.cpp',
  'pairs.cpp',
)

kokkos_sources += files('threads.cpp')
