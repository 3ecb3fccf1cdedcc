test_sources += files(
  'memory_test.cpp',
  'mesh_test.cpp',
  'pipeline_test.cpp',
  'planning.cpp',
  'representatives_test.cpp',
  'sharding_test.cpp',
  'simulate_test.cpp',
  'verify_test.cpp',
)
