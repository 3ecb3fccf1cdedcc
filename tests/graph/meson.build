test_sources += files(
  'expression_test.cpp',
  'inheritance_test.cpp',
  'model_file_test.cpp',
  'queries_test.cpp',
  'shipped_models_test.cpp',
)
