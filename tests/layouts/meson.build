test_sources += files(
  'axes_test.cpp',
  'bucket_axes_test.cpp',
  'context_test.cpp',
  'encoded_state_test.cpp',
  'experts_test.cpp',
  'layouts_test.cpp',
  'packing_test.cpp',
  'pipeline_loop_test.cpp',
  'same_answer.cpp',
  'sweep_test.cpp',
)
