core_sources += files(
  'checkpoint_keeper.cpp',
  'health.cpp',
  'metrics_log.cpp',
  'progress_bar.cpp',
  'rescue.cpp',
  'resume.cpp',
  'run_folder.cpp',
  'step_record.cpp',
  'stop_signals.cpp',
  'tensorboard.cpp',
  'training.cpp',
)
