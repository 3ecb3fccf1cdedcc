backend_sources += files(
  'exchange.cpp',
  'mpi_communicator.cpp',
  'sum.cpp',
)
