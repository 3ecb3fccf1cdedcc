test_sources += files(
  'check_test.cpp',
  'engine_test.cpp',
  'estimate_test.cpp',
  'example_lengths_test.cpp',
  'generator_test.cpp',
  'pages_test.cpp',
  'plugin_loader_test.cpp',
  'training_parts_test.cpp',
  'tune_test.cpp',
)

if not cuda
  subdir('cpu')
endif
