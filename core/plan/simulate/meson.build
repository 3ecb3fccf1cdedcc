core_sources += files(
  'forecast.cpp',
  'machine_pace.cpp',
  'machine_profile.cpp',
  'node_seconds.cpp',
  'player.cpp',
  'playlist.cpp',
  'step_timer.cpp',
  'typical_step.cpp',
)
