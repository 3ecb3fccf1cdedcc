# What the CUDA back end links, and `nvcc`, which compiles the files that include Kokkos.
nvcc_program = find_program('nvcc')
toolkit = fs.parent(fs.parent(run_command('realpath', nvcc_program, check: true).stdout().strip()))
vendor_libdirs = [toolkit / 'lib64']
toolkit_args = toolkit == '/usr' ? [] : ['-isystem' + toolkit / 'include']
if get_option('cudnn_frontend') != ''
  toolkit_args += '-isystem' + get_option('cudnn_frontend')
endif

vendor_libraries = []
foreach name : ['cudart', 'cublas', 'cublasLt', 'cudnn', 'nccl', 'nvrtc']
  vendor_libraries += cxx.find_library(name, dirs: vendor_libdirs)
endforeach

# Kokkos refuses code for any GPU but the one that it was built for.
gpu = ''
foreach line : kokkos_config.split('\n')
  foreach family : ['PASCAL', 'VOLTA', 'TURING', 'AMPERE', 'ADA', 'HOPPER', 'BLACKWELL']
    definition = line.strip().split('#define KOKKOS_ARCH_' + family)
    if definition.length() == 2 and definition[0] == '' and definition[1] != ''
      gpu = 'sm_' + definition[1]
    endif
  endforeach
endforeach
assert(gpu != '', 'The Kokkos in @0@ names no NVIDIA architecture.'.format(kokkos_prefix))

vendor = declare_dependency(
  compile_args: toolkit_args + ['-DKEEL_GPU_ARCHITECTURE=' + gpu.substring(3)],
  dependencies: vendor_libraries,
)

# Plugins with kernels get these through keel.pc.
nvcc_flags = [
  '-x', 'cu', '-std=c++20', '-arch=' + gpu, '--extended-lambda', '--expt-relaxed-constexpr',
  '-Xcompiler=-fPIC,-fopenmp',
]
nvcc_kernel_args = ['-O3', '-Xcompiler=' + ','.join(kernel_args)]
nvcc_update_args = ['-O3', '-Xcompiler=' + ','.join(update_args), '--fmad=false']
nvcc_plugin_args = nvcc_update_args + ['-Xcompiler=-fvisibility=hidden']

ccache = find_program('ccache', required: false)
host_compiler = cxx.cmd_array()[-1]
nvcc = generator(find_program('env'),
  arguments: (ccache.found() ? [ccache.full_path()] : []) + [nvcc_program.full_path()] + nvcc_flags + [
    '-ccbin', host_compiler, '-DOMPI_SKIP_MPICXX',
    '-I@SOURCE_ROOT@/core/include', '-I@SOURCE_ROOT@/core',
  ] + (kokkos_prefix == '/usr' ? [] : ['-isystem', kokkos_includedir])
    + (get_option('werror') ? ['--Werror', 'all-warnings'] : [])
    + ['@EXTRA_ARGS@', '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
  output: '@PLAINNAME@.o',
  depfile: '@PLAINNAME@.d',
)
