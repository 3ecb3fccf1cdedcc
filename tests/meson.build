test_sources = run_command(find, '.', '-name', '*.cpp', '-not', '-path', './fixtures/*', '-not', '-path', './fuzz/*', '-not', '-path', './doubles/*', '-not', '-path', '*/cuda/*', check: false).stdout().split()

# fixtures/plugins/NAME.cpp becomes libNAME.so.
test_plugins = []
foreach source : run_command(find, 'fixtures/plugins', '-name', '*.cpp', check: false).stdout().split()
  test_plugins += shared_module(source.split('/')[-1].replace('.cpp', ''), source,
    include_directories: public_headers,
    cpp_args: '-ffp-contract=off',
    link_with: libkeel,
    dependencies: [kokkos, openmp, dependency('fmt')],
    build_rpath: kokkos_rpath,
    gnu_symbol_visibility: 'hidden',
  )
endforeach

doubles = []
if import('fs').exists('doubles/meson.build')
  subdir('doubles')
endif

executable('keel-tests', test_sources,
  cpp_args: ['-O0', '-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS'],
  dependencies: [core, kokkos, openmp, doubles, dependency('doctest')],
  build_rpath: kokkos_rpath,
)
