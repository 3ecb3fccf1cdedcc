core_sources += files(
  'access.cpp',
  'bookkeeping.cpp',
  'box.cpp',
  'compile.cpp',
  'decoding.cpp',
  'describe.cpp',
  'mesh.cpp',
)

subdir('packing')
subdir('rank')
subdir('report')
subdir('sharding')
subdir('simulate')
subdir('step')
subdir('verify')
