test_sources += files(
  'chat_test.cpp',
  'commands_test.cpp',
  'dataset_test.cpp',
  'fields_test.cpp',
  'files_test.cpp',
  'jinja_test.cpp',
  'markers_test.cpp',
  'parsers_test.cpp',
  'rows_test.cpp',
  'tokenizer_settings_test.cpp',
  'tokenizer_test.cpp',
  'workflow_test.cpp',
)

subdir('sources')
