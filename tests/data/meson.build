test_sources += files(
  'commands_test.cpp',
  'dataset_test.cpp',
  'parsers_test.cpp',
  'tokenizer_settings_test.cpp',
  'tokenizer_test.cpp',
)
