project('keel', 'cpp',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: [
    'cpp_std=c++20', 'warning_level=2', 'libdir=lib',
    # Only kernels and data loading are worth the compile time of more.
    'optimization=1', 'debug=false',
  ],
)

fs = import('fs')
cxx = meson.get_compiler('cpp')
emulate_gpu = get_option('emulate_gpu')
cuda = get_option('cuda') or emulate_gpu
join_folders = get_option('join_folders')
backend = cuda ? 'cuda' : 'cpu'
wheel = get_option('wheel')
if wheel
  subdir('tools/meson/wheel/inputs')
endif

add_project_arguments(
  '-DOMPI_SKIP_MPICXX', '-Wshadow',
  # Designated initialisers leave out the fields that have defaults.
  '-Wno-missing-field-initializers',
  language: 'cpp',
)
# Either saves compile time. GCC would otherwise collect its garbage from 128 MiB on.
add_project_arguments('-fvisibility-inlines-hidden',
  cxx.get_id() == 'gcc' ? ['--param=ggc-min-heapsize=786432'] : [],
  language: 'cpp',
)
sanitize = get_option('b_sanitize') != 'none'
if sanitize
  add_project_arguments('-g1', '-fno-sanitize-recover=all', language: 'cpp')
endif
add_project_link_arguments(cxx.first_supported_link_argument('-fuse-ld=mold', '-fuse-ld=lld'),
  # conda's libraries bring a newer C++ library than the one that the site's linker sees.
  '-Wl,--allow-shlib-undefined',
  language: 'cpp',
)

march = get_option('march') == '' ? [] : ['-march=' + get_option('march')]
# Fully optimising instrumented code takes longer than the tests run.
io_args = sanitize ? [] : ['-O2', '-fno-semantic-interposition']
kernel_args = [sanitize ? '-O1' : '-O3'] + march + ['-fno-math-errno', '-fno-trapping-math']
if host_machine.cpu_family() == 'x86_64'
  # GCC would keep to 256 bits on Intel, to spare a drop in clock that products cause anyway.
  kernel_args += '-mprefer-vector-width=512'
endif
# Without fused multiply-adds an update gives the same bits on the host and on a GPU.
update_args = kernel_args + ['-ffp-contract=off']

openmp = dependency('openmp')
mpi = wheel ? wheel_mpi : dependency('mpi', language: 'cpp', include_type: 'system')
fmt = dependency('fmt')
if fmt.version().version_compare('>=12')
  # Without this, <fmt/core.h> no longer declares fmt::format.
  add_project_arguments('-DFMT_DEPRECATED_HEAVY_CORE', language: 'cpp')
endif
libraries = [
  fmt, dependency('yaml-cpp'), dependency('nlohmann_json'), dependency('threads'),
  dependency('libpcre2-8'), dependency('libutf8proc'), dependency('libxxhash'), dependency('dl'),
  dependency('zlib'), dependency('libzstd'), dependency('liblzma'), dependency('iconv'),
]
subdir('tools/meson/plain')

if emulate_gpu
  subdir('tests/emulator/gpu')
else
  subdir('tools/meson/kokkos')
  subdir('tools/meson' / backend)
endif

# Where installed files find the libraries that came from conda, Spack or a module.
library_dirs = vendor_libdirs + plain_libdirs
foreach library : libraries
  folder = library.get_variable(pkgconfig: 'libdir', default_value: '')
  if folder != '' and folder not in library_dirs and not folder.startswith('/usr/lib')
    library_dirs += folder
  endif
endforeach

libraries += plain_libraries

subdir('core')
subdir('plugins')

command_sources = []
subdir('tools/keel')
cli11 = dependency('CLI11')
command_args = '-DKEEL_VERSION="@0@"'.format(meson.project_version())
includes = ''
foreach source : command_sources
  includes += '#include "tools/keel/@0@"\n'.format(fs.name(source))
endforeach
joined_commands = configure_file(input: 'core/folder.cpp.in', output: 'commands.cpp',
  configuration: {'includes': includes},
)
keel = executable('keel', join_folders ? joined_commands : command_sources,
  cpp_args: command_args,
  dependencies: [core, cli11],
  build_rpath: kokkos_libdir,
  install: true,
  install_rpath: ':'.join(['$ORIGIN/..' / get_option('libdir')] + library_dirs),
)
alias_target('product', keel, plugins, modules)

if wheel
  subdir('tools/meson/wheel')
  subdir_done()
endif

if join_folders
  # Never built: they give each file its own entry in compile_commands.json, for clangd and clang-tidy.
  core_headers = core.partial_dependency(compile_args: true, includes: true)
  static_library('each-file', core_sources, mpi_sources, io_sources, command_sources, plain_plugin_files,
    cpp_args: command_args,
    dependencies: [core_headers, mpi, openmp, cli11],
    build_by_default: false,
  )
  if not cuda
    static_library('each-kernel', kernel_sources, kokkos_plugin_files,
      cpp_args: kernel_args,
      dependencies: [core_headers, kernel_dependencies],
      build_by_default: false,
    )
  endif
endif

subdir('tools/meson/install')
subdir('tests')
