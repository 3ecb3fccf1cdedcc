public_headers = include_directories('include')
core_headers = include_directories('.')
headers = [public_headers, core_headers]

glob = ['-name', '*.cpp', '-not', '-path', '*/cuda/*']
core_sources = files(run_command(find, 'base', 'spec', 'graph', 'ops', 'plan', 'comm', 'run', glob, '-not', '-path', 'comm/cpu/*', check: false).stdout().split())
io_sources = files(run_command(find, 'data', 'store', glob, check: false).stdout().split())
kernel_sources = files(run_command(find, 'device', 'kernels', 'comm/cpu', glob, '-not', '-path', 'kernels/step/*', check: false).stdout().split())
update_sources = files(run_command(find, 'kernels/step', glob, check: false).stdout().split())

parts = [static_library('keel-kernels', kernel_sources,
  include_directories: headers,
  cpp_args: kernel_args,
  dependencies: [kokkos, openmp, dnnl],
)]
if update_sources.length() > 0
  parts += static_library('keel-update', update_sources,
    include_directories: headers,
    cpp_args: update_args,
    dependencies: [kokkos, openmp],
  )
endif
if io_sources.length() > 0
  parts += static_library('keel-io', io_sources,
    include_directories: headers,
    cpp_args: ['-O2', '-fno-semantic-interposition'],
    dependencies: libraries + [openmp],
  )
endif
libkeel = shared_library('keel', core_sources,
  include_directories: headers,
  link_whole: parts,
  link_args: '-Wl,-z,undefs',
  dependencies: libraries + [kokkos, openmp, mpi, dnnl],
  build_rpath: kokkos_rpath,
)
core = declare_dependency(
  include_directories: headers,
  link_with: libkeel,
  dependencies: libraries + [mpi],
)
