test_sources += files(
  'layouts_test.cpp',
  'same_answer.cpp',
  'sweep_test.cpp',
)
