test_sources += files(
  'mpi_communicator_test.cpp',
  'two_hosts_test.cpp',
)
