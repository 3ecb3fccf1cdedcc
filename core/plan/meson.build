core_sources += files(
  'access.cpp',
  'compile.cpp',
  'describe.cpp',
  'graph_queries.cpp',
  'mesh.cpp',
  'window.cpp',
)

subdir('design')
subdir('rank')
subdir('report')
subdir('step')
subdir('verify')
