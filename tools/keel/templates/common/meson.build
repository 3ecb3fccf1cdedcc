project('PLUGIN_NAME', 'cpp',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=1'],
)

keel = dependency('keel')
sources = files('PLUGIN_NAME.cpp')

# If Keel was built for CUDA, kernels have to go through nvcc.
nvcc_flags = keel.get_variable('nvcc_flags', default_value: '').split()
if nvcc_flags.length() > 0
  sources = generator(find_program('nvcc'),
    arguments: nvcc_flags + ['-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
    output: '@PLAINNAME@.o',
    depfile: '@PLAINNAME@.d',
  ).process(sources)
endif

plugin = shared_module('PLUGIN_NAME', sources, dependencies: keel, gnu_symbol_visibility: 'hidden')

test('PLUGIN_NAME', find_program('test.sh'),
  args: [keel.get_variable('keel'), files('spec.yaml'), plugin],
  timeout: 300,
)
