test_sources += files(
  'read_spec_test.cpp',
  'syntax_test.cpp',
)
