core_sources += files(
  'checkpointing.cpp',
  'engine.cpp',
  'engine_state.cpp',
  'machine.cpp',
  'profile.cpp',
  'scheduler.cpp',
  'stopwatch.cpp',
)
