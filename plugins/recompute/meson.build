plain_plugins += [
  'recompute/auto.cpp',
  'recompute/full.cpp',
  'recompute/none.cpp',
  'recompute/refined.cpp',
]
