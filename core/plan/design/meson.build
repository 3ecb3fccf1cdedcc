core_sources += files(
  'arrange.cpp',
  'buckets.cpp',
  'policy.cpp',
  'propagate.cpp',
  'timetable.cpp',
  'units.cpp',
)
