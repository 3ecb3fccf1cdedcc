test_sources += files(
  'attention_work_test.cpp',
  'gemm_test.cpp',
  'many_cores_test.cpp',
  'tiles_test.cpp',
)
