test_sources += files(
  'array.cpp',
  'attention_test.cpp',
  'edges_test.cpp',
  'encoded_test.cpp',
  'expert_references.cpp',
  'gemm_cases.cpp',
  'gemm_test.cpp',
  'gpu_choices_test.cpp',
  'harness.cpp',
  'joined_test.cpp',
  'numbers_test.cpp',
  'ops_test.cpp',
  'places_test.cpp',
  'recurrent_references.cpp',
  'recurrent_test.cpp',
  'reference.cpp',
)

subdir('step')
if not cuda
  subdir('cpu')
endif
