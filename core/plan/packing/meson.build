core_sources += files(
  'counted_part.cpp',
  'deal.cpp',
  'obstacles.cpp',
  'pack.cpp',
)
