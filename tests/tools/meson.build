test_sources += files(
  'divergence_test.cpp',
  'failure_test.cpp',
  'file_system_test.cpp',
  'kernel_choices_test.cpp',
  'new_plugin_test.cpp',
  'packed_rows_test.cpp',
  'release_test.cpp',
  'resume_test.cpp',
  'saved_work_test.cpp',
  'starter_test.cpp',
  'tune_test.cpp',
  'train_test.cpp',
)
