public_headers = include_directories('include')
core_headers = include_directories('.')

core_sources = files(run_command(find, 'base', 'spec', 'graph', 'ops', 'plan', 'comm', 'data', 'store', 'run',
  '-name', '*.cpp', '-not', '-path', '*/cuda/*', check: false).stdout().split())
# Files that may include Kokkos, and so go through nvcc in a CUDA build.
kernel_sources = files(run_command(find, 'device', 'kernels',
  '-name', '*.cpp', '-not', '-path', '*/cuda/*', check: false).stdout().split())

kernels = static_library('keel-kernels', kernel_sources,
  include_directories: [public_headers, core_headers],
  cpp_args: kernel_args,
  dependencies: [kokkos, openmp, dnnl],
)
libkeel = shared_library('keel', core_sources,
  include_directories: [public_headers, core_headers],
  link_whole: kernels,
  dependencies: libraries + [kokkos, openmp, mpi, dnnl],
  build_rpath: kokkos_rpath,
)
core = declare_dependency(
  include_directories: [public_headers, core_headers],
  link_with: libkeel,
  dependencies: libraries + [mpi],
)
