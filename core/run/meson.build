core_sources += files(
  'checkpointing.cpp',
  'engine.cpp',
  'engine_state.cpp',
  'evaluation.cpp',
  'experiment.cpp',
  'identity.cpp',
  'learning_rate.cpp',
  'machine.cpp',
  'messages.cpp',
  'model_source.cpp',
  'plugin_loader.cpp',
  'plugin_stamp.cpp',
  'preflight.cpp',
  'profile.cpp',
  'progress_bar.cpp',
  'resume.cpp',
  'run_folder.cpp',
  'scheduler.cpp',
  'skips.cpp',
  'stop_signals.cpp',
  'stopwatch.cpp',
  'tensorboard.cpp',
  'training.cpp',
)

subdir('check')
subdir('report')
