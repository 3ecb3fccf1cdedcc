# Takes the place of tools/meson/kokkos and tools/meson/cuda: the CUDA back end, built by the host's
# compiler against stand-ins for Kokkos and for NVIDIA's libraries.
kokkos_prefix = meson.current_source_dir()
kokkos_includedir = kokkos_prefix / 'include'
kokkos_libdir = meson.current_build_dir()
bundle_kokkos = false
vendor_libdirs = []

stand_in_args = [
  '-I' + kokkos_includedir, '-I' + meson.project_source_root() / 'tests/doubles/include',
]
kokkos_library = declare_dependency(link_with: shared_library('kokkoscore',
  files(
    '../../../core/comm/cpu/sum.cpp',
    '../../doubles/cublas.cpp',
    '../../doubles/cuda_runtime.cpp',
    '../../doubles/nccl.cpp',
    'address_space.cpp',
    'blocks.cpp',
  ),
  include_directories: include_directories('../../../core', '../../../core/include', '../../doubles'),
  cpp_args: stand_in_args + ['-O2'],
  dependencies: [mpi, openmp, fmt, dependency('threads')],
))
kokkos = declare_dependency(compile_args: stand_in_args, dependencies: kokkos_library)
vendor = declare_dependency(compile_args: '-DKEEL_GPU_ARCHITECTURE=90', dependencies: kokkos)

nvcc_flags = ['-std=c++20', '-fPIC', '-fopenmp']
nvcc_kernel_args = ['-O1', '-ffp-contract=off']
if cxx.get_id() == 'gcc'
  # Has each load and store call address_space.cpp.
  nvcc_kernel_args += ['-fsanitize=kernel-address', '--param=asan-instrumentation-with-call-threshold=0']
endif
nvcc_update_args = nvcc_kernel_args
nvcc_plugin_args = nvcc_update_args + ['-fvisibility=hidden']
nvcc = generator(find_program('env'),
  arguments: cxx.cmd_array() + nvcc_flags + stand_in_args + [
    '-DOMPI_SKIP_MPICXX', '-I@SOURCE_ROOT@/core/include', '-I@SOURCE_ROOT@/core', '-Wall', '-Wshadow',
  ] + (get_option('werror') ? ['-Werror'] : [])
    + ['@EXTRA_ARGS@', '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
  output: '@PLAINNAME@.o',
  depfile: '@PLAINNAME@.d',
)
