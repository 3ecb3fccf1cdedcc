core_sources += files(
  'deal.cpp',
  'obstacles.cpp',
  'pack.cpp',
  'stripes.cpp',
)
