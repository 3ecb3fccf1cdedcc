# These build against an installed Keel alone:
#   meson setup build --pkg-config-path PREFIX/lib/pkgconfig && meson test -C build
project('keel-examples', 'cpp',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=1'],
)

keel = dependency('keel')

# If Keel was built for CUDA, kernels have to go through nvcc.
nvcc_flags = keel.get_variable('nvcc_flags', default_value: '').split()
if nvcc_flags.length() > 0
  nvcc = generator(find_program('nvcc'),
    arguments: nvcc_flags + ['-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
    output: '@PLAINNAME@.o',
    depfile: '@PLAINNAME@.d',
  )
endif

foreach name : ['lion', 'lamb', 'schedule_free', 'every_kth', 'gpipe', 'dynamic_tanh', 'moving_average']
  plugin = shared_module(name,
    nvcc_flags.length() > 0 ? nvcc.process(name + '.cpp') : name + '.cpp',
    dependencies: keel,
    gnu_symbol_visibility: 'hidden',
  )
  test(name, find_program('test.sh'),
    args: [name, keel.get_variable('keel'), plugin],
    is_parallel: false,
    timeout: 600,
  )
endforeach
