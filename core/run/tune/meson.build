core_sources += files(
  'calibrate.cpp',
  'example_sizes.cpp',
  'fit_rates.cpp',
  'measure_links.cpp',
  'search.cpp',
  'search_space.cpp',
)
