# Suites named cuda.* run on a GPU and on the emulator alike.
test_sources += files(
  'attention_test.cpp',
  'blocks_test.cpp',
  'experts_test.cpp',
  'joined_test.cpp',
  'products_test.cpp',
)

if not emulate_gpu
  # For tools/checks/cudnn-graphs.
  shared_library('cuda', 'driver.cpp', soversion: '1')
  executable('keel-cudnn-graphs', 'graphs.cpp', dependencies: core, build_rpath: kokkos_libdir)
  # For tools/checks/cuda-host-code.
  shared_library('runtime', 'runtime.cpp',
    include_directories: headers,
    dependencies: vendor.partial_dependency(compile_args: true),
  )
endif
