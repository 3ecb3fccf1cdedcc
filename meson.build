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
add_project_link_arguments(cxx.first_supported_link_argument('-fuse-ld=mold', '-fuse-ld=lld'),
  '-Wl,--allow-shlib-undefined',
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
# Without fused multiply-adds an update gives the same bits on the host and on a GPU.
update_args = kernel_args + ['-ffp-contract=off']

find = find_program('find')

# The build folder gets an installation's share/keel, so that the code knows of one layout only.
shared_dir = meson.project_build_root() / 'share' / 'keel'
run_command('mkdir', '-p', shared_dir, check: true)
foreach folder : ['models', 'configs', 'tools/keel/templates']
  run_command('ln', '-sf', meson.project_source_root() / folder, shared_dir, check: true)
endforeach

subdir('core')
subdir('plugins')
subdir('tests')

command_sources = run_command(find, 'tools/keel', '-name', '*.cpp', '-not', '-path', '*/templates/*', check: false).stdout().split()
if command_sources.length() > 0
  keel = executable('keel', command_sources,
    dependencies: [core, dependency('CLI11')],
    build_rpath: kokkos_rpath,
  )
endif
