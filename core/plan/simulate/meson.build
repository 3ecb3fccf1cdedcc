core_sources += files(
  'player.cpp',
  'script.cpp',
  'step_timer.cpp',
)
