core_sources += files(
  'forecast.cpp',
  'machine_pace.cpp',
  'machine_profile.cpp',
  'node_seconds.cpp',
  'simulator.cpp',
  'step_timer.cpp',
  'trace.cpp',
  'typical_step.cpp',
)
