test_sources = files('main.cpp')
# fixtures/plugins/NAME.cpp becomes libNAME.so.
plain_fixtures = []
kokkos_fixtures = []

subdir('base')
subdir('comm')
subdir('data')
subdir('device')
subdir('fixtures')
subdir('graph')
subdir('kernels')
subdir('layouts')
subdir('ops')
subdir('plan')
subdir('plugins')
subdir('run')
subdir('scenarios')
subdir('spec')
subdir('store')
subdir('support')
subdir('tools')
if cuda
  subdir('cuda')
endif
if emulate_gpu
  subdir('emulator')
endif

test_plugins = []
plain_examples = ['every_kth', 'gpipe']
examples = plain_examples + ['dynamic_tanh', 'lamb', 'lion', 'moving_average', 'schedule_free']
foreach name : plain_fixtures + kokkos_fixtures + examples
  source = (name in examples ? '../docs/examples' : 'fixtures/plugins') / name + '.cpp'
  has_kernels = name not in plain_fixtures + plain_examples
  test_plugins += shared_module(name,
    cuda and has_kernels ? nvcc.process(source, extra_args: nvcc_plugin_args) : source,
    cpp_args: '-ffp-contract=off',
    dependencies: has_kernels ? kokkos_plugin_api : plugin_api,
    gnu_symbol_visibility: 'hidden',
  )
endforeach

test_args = ['-O0', '-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS']
test_dependencies = [core, mpi, openmp, dependency('doctest')]

# Only these see the stand-ins' headers, so that all builds share the other tests' objects.
double_objects = []
if not cuda
  subdir('doubles')
endif
if not cuda or emulate_gpu
  double_objects = static_library('doubles',
    cpp_args: test_args,
    dependencies: test_dependencies + [doubles, kokkos],
    pic: false,
  ).extract_all_objects(recursive: false)
endif

keel_tests = executable('keel-tests', test_sources,
  objects: double_objects,
  cpp_args: test_args,
  dependencies: test_dependencies + [kokkos_library],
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
if emulate_gpu
  # Only what has kernels, since a fiber for each thread is slow. See tests/emulator/gpu.
  # kernels.attention would take minutes, to compare the portable kernels with themselves.
  ops = '--test-suite=kernels.ops,kernels.edges,step_kernels,cuda.blocks'
  others = ['--test-suite=device,kernels.*,optimizers,cuda*', '--test-suite-exclude=kernels.attention']
  runs = [
    {'name': 'scenarios', 'args': '--test-suite=scenarios,mpi.scenarios'},
    {'name': 'kernels', 'args': others},
    {'name': 'axes', 'ranks': 4, 'args': '--test-suite=mpi.axes'},
    {'name': 'kernels, forward', 'args': ops, 'order': 'forward'},
    {'name': 'kernels, backward', 'args': ops, 'order': 'backward'},
  ]
elif not cuda
  # Strict mode makes the CPU as unforgiving as a GPU, which matters only to what runs a plan.
  strict = {'KEEL_STRICT': '1'}
  not_training = '--source-file-exclude=*/base/*,*/spec/*,*/graph/*,*/data/*,*/kernels/*'
  repeating_bits = '--test-suite=kernels.*,step_kernels,recompute,optimizers,scenarios,mpi.checkpoint'
  runs += [
    {'name': 'strict, 1 rank', 'ranks': 1, 'args': [one_rank, not_training], 'env': strict},
    {'name': 'strict, 2 ranks', 'ranks': 2, 'args': [many_ranks, not_training], 'env': strict},
    {'name': '16 threads', 'args': repeating_bits, 'env': {'OMP_NUM_THREADS': '16'}},
    # Where the processor has no bf16 instructions, these imitate them.
    {'name': 'bf16 in pairs', 'args': repeating_bits, 'env': {'KEEL_BF16': 'pairs'}},
    {'name': 'bf16 on AMX', 'args': '--test-suite=kernels.*', 'env': {'KEEL_BF16': 'amx'}},
  ]
endif

launch = find_program('../tools/lib/launch')
foreach run : runs
  test(run['name'], 'ranks' in run ? launch : keel_tests,
    args: ('ranks' in run ? [run['ranks'].to_string(), keel_tests] : []) + run['args'] + '--list-passed',
    depends: [keel, plugins, test_plugins],
    env: {
      # Meson's default would touch every allocated page, which tests of memory use would count.
      'MALLOC_PERTURB_': '0',
      # There may be more ranks than cores.
      'OMPI_MCA_mpi_yield_when_idle': '1',
      'OMP_WAIT_POLICY': 'passive',
      'KEEL_EMULATE_ORDER': run.get('order', 'shuffled'),
      # Open MPI never frees what it allocates at start-up.
      'ASAN_OPTIONS': 'detect_leaks=0',
      'UBSAN_OPTIONS': 'print_stacktrace=1',
    } + run.get('env', {}),
    is_parallel: emulate_gpu,
    timeout: sanitize ? 7200 : 1800,
  )
endforeach
