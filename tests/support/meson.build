test_sources += files(
  'command.cpp',
  'compare.cpp',
  'project.cpp',
  'reference_optimizer.cpp',
  'temp_dir.cpp',
  'trainer.cpp',
)
