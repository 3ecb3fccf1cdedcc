core_sources += files(
  'progress_bar.cpp',
  'resume.cpp',
  'run_folder.cpp',
  'skips.cpp',
  'stop_signals.cpp',
  'tensorboard.cpp',
  'training.cpp',
)
