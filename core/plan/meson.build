core_sources += files(
  'access.cpp',
  'bookkeeping.cpp',
  'compile.cpp',
  'describe.cpp',
  'mesh.cpp',
  'window.cpp',
)

subdir('design')
subdir('packing')
subdir('rank')
subdir('report')
subdir('simulate')
subdir('step')
subdir('verify')
