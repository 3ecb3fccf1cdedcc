# Kokkos's own CMake package would send every file of a CUDA build through nvcc, so this looks at
# its headers and library directly.
search = run_command(
  meson.project_source_root() / 'tools/lib/find-kokkos',
  cuda ? 'cuda' : 'openmp',
  get_option('cmake_prefix_path'),
  env: get_option('kokkos') == '' ? {} : {'Kokkos_ROOT': get_option('kokkos')},
  check: false,
)
if search.returncode() != 0
  error(search.stderr() + 'Found no Kokkos. Give -Dkokkos=PREFIX, or let tools/build make one.')
endif

kokkos_prefix = search.stdout().strip()
kokkos_includedir = kokkos_prefix / 'include'
kokkos_libdir = kokkos_prefix / (fs.exists(kokkos_prefix / 'lib/libkokkoscore.so') ? 'lib' : 'lib64')
kokkos_config = fs.read(kokkos_includedir / 'KokkosCore_config.h')
# The one that tools/build made lies in a cache, which an installation cannot rely on.
bundle_kokkos = fs.exists(kokkos_prefix / 'built-by-keel')
message('Kokkos: ' + kokkos_prefix)

kokkos_library = cxx.find_library('kokkoscore', dirs: kokkos_libdir)
kokkos = declare_dependency(
  # -isystem/usr/include would hide the C library from libstdc++'s #include_next.
  compile_args: kokkos_prefix == '/usr' ? [] : '-isystem' + kokkos_includedir,
  dependencies: kokkos_library,
)
