test_sources += files(
  'collective_cases.cpp',
  'communicator_test.cpp',
  'world_test.cpp',
)

if not cuda
  subdir('cpu')
endif
