public_headers = include_directories('include')
headers = [public_headers, include_directories('.')]
kokkos_filter = meson.project_source_root() / 'tools/lib/kokkos_filter.py'
other_backend = ['-not', '-path', cuda ? '*/cpu/*' : '*/cuda/*']

glob = ['-name', '*.cpp', other_backend]
core_sources = files(run_command(find, 'base', 'spec', 'graph', 'ops', 'plan', 'comm', 'run', glob, '-not', '-path', 'comm/cpu/*', check: false).stdout().split())
io_sources = files(run_command(find, 'data', 'store', glob, check: false).stdout().split())
kernel_names = run_command(find, 'device', 'kernels', 'comm/cpu', glob, '-not', '-path', 'kernels/step/*', check: false).stdout().split()
update_names = run_command(find, 'kernels/step', glob, check: false).stdout().split()
for_nvcc = cuda ? run_command(kokkos_filter, kernel_names, update_names, check: true).stdout().split() : []
kernel_sources = []
foreach name : kernel_names
  kernel_sources += name in for_nvcc ? nvcc.process(name, extra_args: nvcc_kernel_args, preserve_path_from: meson.current_source_dir()) : files(name)
endforeach
update_sources = []
foreach name : update_names
  update_sources += name in for_nvcc ? nvcc.process(name, extra_args: nvcc_update_args) : files(name)
endforeach

parts = [static_library('keel-kernels', kernel_sources,
  include_directories: headers,
  cpp_args: kernel_args,
  dependencies: [kokkos, openmp, vendor, fmt, mpi],
)]
if update_sources.length() > 0
  parts += static_library('keel-update', update_sources,
    include_directories: headers,
    cpp_args: update_args,
    dependencies: [kokkos, openmp, fmt],
  )
endif
if io_sources.length() > 0
  parts += static_library('keel-io', io_sources,
    include_directories: headers,
    cpp_args: io_args,
    dependencies: libraries + [openmp],
  )
endif
libkeel = shared_library('keel', core_sources,
  include_directories: headers,
  link_whole: parts,
  dependencies: libraries + [kokkos, openmp, mpi, vendor],
  build_rpath: kokkos_libdir,
  install: true,
  install_rpath: ':'.join([bundle_kokkos ? '$ORIGIN/keel' : kokkos_libdir] + vendor_libdirs),
)
core = declare_dependency(
  include_directories: headers,
  link_with: libkeel,
  dependencies: libraries + [mpi],
)
# All that a plugin may use.
plugin_api = declare_dependency(
  include_directories: public_headers,
  link_with: libkeel,
  dependencies: [kokkos, openmp, fmt] + (cuda ? [vendor] : []),
)
