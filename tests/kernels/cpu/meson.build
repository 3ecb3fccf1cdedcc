test_sources += files(
  'attention_work_test.cpp',
  'few_rows_test.cpp',
  'gemm_test.cpp',
  'tiles_test.cpp',
)
