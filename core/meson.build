# Each folder adds its files to these lists. Only the last three see the back end's headers, so the
# CPU and CUDA builds share the other objects through ccache.
core_sources = []
mpi_sources = []      # apart, so that builds with another MPI share the rest too
io_sources = []       # optimised further, since they read whole corpora and checkpoints
backend_sources = []  # may include NVIDIA's libraries
kokkos_sources = []   # include Kokkos, and so go through nvcc in a CUDA build
update_sources = []   # likewise, but compiled without fused multiply-adds

subdir('base')
subdir('comm')
subdir('data')
subdir('device')
subdir('graph')
subdir('kernels')
subdir('ops')
subdir('plan')
subdir('run')
subdir('spec')
subdir('store')

if cuda
  kokkos_sources = nvcc.process(kokkos_sources,
    extra_args: nvcc_kernel_args,
    preserve_path_from: meson.current_source_dir(),
  )
  update_sources = nvcc.process(update_sources, extra_args: nvcc_update_args)
endif

public_headers = include_directories('include')
headers = [public_headers, include_directories('.')]

# The CPU's matrix products, which alone use the bf16 instructions, and the other kernels.
product_sources = []
kernel_sources = []
foreach source : cuda ? [] : backend_sources + kokkos_sources
  if fs.parent(source).endswith('kernels/cpu')
    product_sources += source
  else
    kernel_sources += source
  endif
endforeach

# Most of a small file's compile time goes to its headers, so a folder's files compile as one.
# Kernels take longer, and go by eights. A small folder joins a neighbour:
joins = {
  'spec': 'base',
  'ops': 'graph',
  'data/chat': 'data', 'data/rows': 'data',
  'data/sources': 'data/files',
  'comm/cpu': 'device', 'device/cpu': 'device',
  'plan/packing': 'plan', 'plan/report': 'plan', 'plan/simulate': 'plan', 'plan/verify': 'plan',
  'plan/sharding': 'plan/step',
  'run/check': 'run', 'run/plugins': 'run', 'run/report': 'run', 'run/rollouts': 'run', 'run/sample': 'run',
  'run/train': 'run/engine',
}
# These share their instances of one large library's templates.
json_files = ['json.cpp', 'json_walk.cpp', 'for_transformers.cpp', 'checkpoint_manifest.cpp']
to_compile = {
  'core': core_sources,
  'mpi': mpi_sources,
  'io': io_sources,
  'kernels': cuda ? [backend_sources, kokkos_sources] : kernel_sources,
}
joinable = ['core', 'mpi', 'io'] + (cuda ? [] : ['kernels'])
foreach part : join_folders ? joinable : []
  includes = {}
  kernels = 0
  foreach source : to_compile[part]
    folder = fs.parent(source).split('core/')[-1]
    unit = fs.name(source) in json_files ? 'json' : joins.get(folder, folder)
    if folder.startswith('kernels')
      unit = 'kernels_@0@'.format(kernels / 8)
      kernels += 1
    endif
    line = '#include "@0@"\n'.format(folder / fs.name(source))
    includes += {unit: includes.get(unit, '') + line}
  endforeach
  joined = []
  foreach unit, lines : includes
    joined += configure_file(
      input: 'folder.cpp.in',
      output: unit.underscorify() + '.cpp',
      configuration: {'includes': lines},
    )
  endforeach
  to_compile += {part: joined}
endforeach

kernel_dependencies = [kokkos, openmp, vendor, fmt, mpi]
portable_parts = [
  static_library('keel-mpi', to_compile['mpi'],
    include_directories: headers,
    dependencies: libraries + [mpi],
  ),
  static_library('keel-io', to_compile['io'],
    include_directories: headers,
    cpp_args: io_args,
    dependencies: libraries + [openmp],
  ),
]
kernel_parts = [
  static_library('keel-kernels', to_compile['kernels'], product_sources,
    include_directories: headers,
    cpp_args: kernel_args,
    dependencies: kernel_dependencies,
  ),
  static_library('keel-update', update_sources,
    include_directories: headers,
    cpp_args: update_args,
    dependencies: [kokkos, openmp, fmt],
  ),
]
libkeel = shared_library('keel', to_compile['core'],
  include_directories: headers,
  link_whole: kernel_parts + portable_parts,
  dependencies: libraries + [openmp],
  build_rpath: kokkos_libdir,
  install: true,
  install_rpath: ':'.join([bundle_kokkos ? '$ORIGIN/keel' : kokkos_libdir] + library_dirs),
)

core = declare_dependency(
  include_directories: headers,
  link_with: libkeel,
  dependencies: libraries,
)

# Apache Arrow is large, so only a module that Keel loads for a Parquet file links to it.
modules = []
if wheel
  parquet = wheel_parquet
else
  parquet = dependency('parquet', version: '>=21', method: 'pkg-config', required: false)
endif
if parquet.found()
  modules += shared_module('keel-parquet', 'data/files/parquet/module.cpp',
    cpp_args: io_args,
    dependencies: [core, parquet.as_system()],
    gnu_symbol_visibility: 'hidden',
    install: true,
    install_rpath: ':'.join(['$ORIGIN', parquet.get_variable('libdir')] + library_dirs),
  )
endif

# All that a plugin may use.
plugin_api = declare_dependency(
  include_directories: public_headers,
  link_with: libkeel,
  dependencies: fmt,
)
kokkos_plugin_api = [plugin_api, kokkos, openmp] + (cuda ? [vendor] : [])
