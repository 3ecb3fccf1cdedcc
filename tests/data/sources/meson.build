test_sources += files(
  'cache_test.cpp',
  'documents_test.cpp',
  'length_test.cpp',
  'position_test.cpp',
  'validation_test.cpp',
)
