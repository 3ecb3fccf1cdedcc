test_sources += files(
  'device_test.cpp',
  'host_test.cpp',
)

if not cuda
  subdir('cpu')
endif
