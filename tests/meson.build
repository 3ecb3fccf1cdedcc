test_sources = run_command(find, '.', '-name', '*.cpp', '-not', '-path', './fixtures/*', '-not', '-path', './fuzz/*', check: false).stdout().split()

executable('keel-tests', test_sources,
  cpp_args: ['-O0', '-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS'],
  dependencies: [core, dependency('doctest')],
  build_rpath: kokkos_rpath,
)
