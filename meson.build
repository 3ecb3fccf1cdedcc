project('keel', 'cpp',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['cpp_std=c++20', 'warning_level=2', 'optimization=1', 'debug=false'],
)

cxx = meson.get_compiler('cpp')
add_project_arguments(
  '-DOMPI_SKIP_MPICXX', '-Wshadow',
  # Designated initialisers leave out the fields that have defaults.
  '-Wno-missing-field-initializers',
  language: 'cpp',
)

kokkos = dependency('Kokkos', method: 'cmake', modules: ['Kokkos::kokkos'], include_type: 'system')
openmp = dependency('openmp')
mpi = dependency('mpi', language: 'cpp', include_type: 'system')
dnnl = cxx.find_library('dnnl', has_headers: 'dnnl.h')
libraries = [
  dependency('fmt'), dependency('yaml-cpp'), dependency('nlohmann_json'), dependency('threads'),
  dependency('libpcre2-8'), dependency('libutf8proc'), dependency('libxxhash'), dependency('dl'),
]
kokkos_rpath = get_option('cmake_prefix_path')[0] / 'lib'

# Only kernels are worth the compile time of full optimisation.
kernel_args = ['-O3', '-march=native', '-fno-math-errno', '-fno-trapping-math']

find = find_program('find')

subdir('core')
subdir('plugins')
subdir('tests')

command_sources = run_command(find, 'tools/keel', '-name', '*.cpp', check: false).stdout().split()
if command_sources.length() > 0
  keel = executable('keel', command_sources,
    dependencies: [core, dependency('CLI11')],
    build_rpath: kokkos_rpath,
  )
endif
