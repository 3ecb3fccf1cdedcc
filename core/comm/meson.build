mpi_sources += files(
  'group.cpp',
  'patience.cpp',
  'process.cpp',
  'world.cpp',
)

subdir(backend)
