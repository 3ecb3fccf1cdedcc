# The host code of the CUDA back end, built against stand-ins for NVIDIA's libraries.
under_test = files(
  '../../core/comm/cuda/nccl_calls.cpp',
  '../../core/comm/cuda/nccl_communicator.cpp',
  '../../core/comm/cuda/nccl_teams.cpp',
  '../../core/device/cuda/gpu_device.cpp',
  '../../core/device/cuda/handles.cpp',
  '../../core/kernels/cuda/cublas_gemm.cpp',
  '../../core/kernels/cuda/epilogues.cpp',
  '../../core/kernels/cuda/gemm.cpp',
  '../../core/kernels/cuda/portable_gemm.cpp',
  '../../core/kernels/cuda/trial.cpp',
)
doubles = declare_dependency(
  include_directories: include_directories('include'),
  sources: under_test + files(
    'cublas.cpp',
    'cuda_runtime.cpp',
    'gpu_device_test.cpp',
    'nccl.cpp',
    'nccl_test.cpp',
    'vendor_kernels_test.cpp',
  ),
)
