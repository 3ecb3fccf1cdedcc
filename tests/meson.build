test_names = run_command(find, '.', '-name', '*.cpp', '-not', '-path', './fixtures/*', '-not', '-path', './fuzz/*', '-not', '-path', './doubles/*', other_backend, check: false).stdout().split()
fixture_names = run_command(find, 'fixtures/plugins', '-name', '*.cpp', check: false).stdout().split()
for_nvcc = cuda ? run_command(kokkos_filter, test_names, fixture_names, check: true).stdout().split() : []
test_sources = []
foreach name : test_names
  test_sources += name in for_nvcc ? nvcc.process(name, extra_args: '-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS', preserve_path_from: meson.current_source_dir()) : files(name)
endforeach

# fixtures/plugins/NAME.cpp becomes libNAME.so.
test_plugins = []
foreach source : fixture_names
  test_plugins += shared_module(fs.stem(source),
    source in for_nvcc ? nvcc.process(source, extra_args: nvcc_update_args + ['-Xcompiler=-fvisibility=hidden']) : source,
    cpp_args: '-ffp-contract=off',
    dependencies: plugin_api,
    gnu_symbol_visibility: 'hidden',
  )
endforeach

doubles = []
if not cuda and fs.exists('doubles/meson.build')
  subdir('doubles')
endif

keel_tests = executable('keel-tests', test_sources,
  cpp_args: ['-O0', '-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS'],
  dependencies: [core, kokkos, openmp, doubles, dependency('doctest')] + (cuda ? [vendor] : []),
  build_rpath: kokkos_libdir,
)

# A suite's name says how it runs: "mpi.*" on several ranks, "command.*" with no launcher.
one_rank = '--test-suite-exclude=mpi.*,command.*'
many_ranks = '--test-suite=mpi.*'
runs = [
  {'name': '1 rank', 'ranks': 1, 'args': '--test-suite-exclude=command.*'},
  {'name': '2 ranks', 'ranks': 2, 'args': many_ranks},
  {'name': '4 ranks', 'ranks': 4, 'args': many_ranks},
  {'name': 'commands', 'args': '--test-suite=command.*'},
]
if not cuda
  # Strict mode makes the CPU as unforgiving as a GPU, which matters only to what runs a plan.
  not_training = '--source-file-exclude=*/base/*,*/spec/*,*/graph/*,*/data/*,*/kernels/*'
  runs += [
    {'name': 'strict, 1 rank', 'ranks': 1, 'args': [one_rank, not_training], 'strict': true},
    {'name': 'strict, 2 ranks', 'ranks': 2, 'args': [many_ranks, not_training], 'strict': true},
  ]
endif

launch = find_program('../tools/lib/launch')
foreach run : runs
  test(run['name'], 'ranks' in run ? launch : keel_tests,
    args: ('ranks' in run ? [run['ranks'].to_string(), keel_tests] : []) + run['args'],
    depends: [keel, plugins, test_plugins],
    env: {
      # Meson's default would touch every allocated page, which tests of memory use would count.
      'MALLOC_PERTURB_': '0',
      # There may be more ranks than cores.
      'OMPI_MCA_mpi_yield_when_idle': '1',
      'OMP_WAIT_POLICY': 'passive',
      # Open MPI never frees what it allocates at start-up.
      'ASAN_OPTIONS': 'detect_leaks=0',
      'UBSAN_OPTIONS': 'print_stacktrace=1',
    } + ('strict' in run ? {'KEEL_STRICT': '1'} : {}),
    is_parallel: false,
    timeout: 1800,
  )
endforeach
