// Preloaded, this takes the place of the CUDA runtime, cuBLAS and cuDNN under a real CUDA build.
// It plays an H100 on which no kernel does anything, and ends the process at a launch that one
// would refuse. So all host code runs, Kokkos's and nvcc's too.

#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <string>

#include "kernels/cuda/attention_library.hpp"

namespace {

constexpr std::size_t shared_bytes_per_block = 48 << 10;
// As if each kernel took all the registers that a thread may have.
constexpr int registers = 255;
constexpr int most_threads = 256;

struct Configuration {
  dim3 grid, block;
  std::size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};

struct Record {
  std::map<void const*, std::string> names;
  std::set<void const*> launched;
  long launches = 0;
  Configuration pending;
};

/// Never destroyed, since libraries come and go before and after main.
Record& record() {
  static auto& instance = *new Record;
  return instance;
}

__attribute__((destructor)) void report() {
  if (record().launches == 0) return;
  std::fprintf(stderr, "stand-in: %ld launches of %zu kernels\n", record().launches,
               record().launched.size());
}

void require(bool holds, std::string const& otherwise) {
  if (holds) return;
  std::fprintf(stderr, "ERROR: %s\n", otherwise.c_str());
  std::_Exit(1);
}

std::string const& name_of(void const* kernel) {
  require(record().names.contains(kernel), "a kernel has no device code");
  return record().names[kernel];
}

cudaError_t launch(void const* kernel, Configuration const& shape, void** arguments) {
  auto const& name = name_of(kernel);
  auto const& [grid, block, shared_bytes, stream] = shape;
  require(grid.x > 0 && grid.x < 1U << 31 && grid.y * grid.z > 0 && (grid.y | grid.z) < 1 << 16,
          "no such grid: " + name);
  auto const threads = block.x * block.y * block.z;
  bool const is_kokkos_own = name.find("keel") == std::string::npos;
  require(threads > 0 && threads <= (is_kokkos_own ? 1024 : most_threads) && block.z <= 64,
          "no such block: " + name);
  require(shared_bytes <= shared_bytes_per_block, "too much shared memory: " + name);
  if (name.find("query_cuda_kernel_arch") != std::string::npos)
    **static_cast<int**>(arguments[0]) = 10 * KEEL_GPU_ARCHITECTURE;
  ++record().launches;
  record().launched.insert(kernel);
  return cudaSuccess;
}

cudaError_t prefer(cudaFuncCache preference) {
  require(preference == cudaFuncCachePreferNone,
          "the L1 cache is resized, and each change between kernels may wait for the GPU");
  return cudaSuccess;
}

cudaError_t allocate(void** memory, std::size_t bytes) {
  *memory = std::aligned_alloc(512, (bytes / 512 + 1) * 512);
  if (*memory == nullptr) return cudaErrorMemoryAllocation;
  std::memset(*memory, 0, bytes);
  return cudaSuccess;
}

template <class T>
cudaError_t answer(T* question, std::type_identity_t<T> value) {
  *question = value;
  return cudaSuccess;
}

template <class Handle>
cudaError_t give_a_handle(Handle* handle) {
  static char object;
  return answer(handle, reinterpret_cast<Handle>(&object));
}

struct IdleLibrary : keel::cuda::AttentionLibrary {
  keel::cuda::FusedSupport support(keel::cuda::FusedShape const&) override { return {}; }
  void run(keel::cuda::FusedShape const&, keel::cuda::FusedAddresses const&,
           std::span<std::byte>) override {}
};

}  // namespace

keel::cuda::AttentionLibrary& keel::cuda::cudnn() {
  static IdleLibrary library;
  return library;
}

// NOLINTBEGIN: NVIDIA's names
extern "C" {

// What nvcc's generated code calls.
void** __cudaRegisterFatBinary(void*) {
  static void* handle;
  return &handle;
}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar() {}
void __cudaRegisterFunction(void**, char const* kernel, char*, char const* name) {
  record().names[kernel] = name;
}
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t bytes, cudaStream_t on) {
  record().pending = {grid, block, bytes, on};
  return 0;
}
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* bytes,
                                       cudaStream_t* on) {
  *grid = record().pending.grid;
  *block = record().pending.block;
  *bytes = record().pending.shared_bytes;
  return answer(on, record().pending.stream);
}
cudaError_t __cudaGetKernel(void const** handle, void const* kernel) {
  return answer(handle, kernel);
}
cudaError_t __cudaLaunchKernel(void const* kernel, dim3 grid, dim3 block, void** arguments,
                               std::size_t bytes, cudaStream_t on) {
  return launch(kernel, {grid, block, bytes, on}, arguments);
}
cudaError_t cudaLaunchKernel(void const* kernel, dim3 grid, dim3 block, void** arguments,
                             std::size_t bytes, cudaStream_t on) {
  return launch(kernel, {grid, block, bytes, on}, arguments);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* gpu, int) {
  *gpu = {};
  std::strcpy(gpu->name, "Stand-in GPU");
  gpu->major = KEEL_GPU_ARCHITECTURE / 10;
  gpu->minor = KEEL_GPU_ARCHITECTURE % 10;
  gpu->totalGlobalMem = std::size_t{80} << 30;
  gpu->multiProcessorCount = 132;
  gpu->warpSize = 32;
  gpu->maxThreadsPerBlock = 1024;
  gpu->maxThreadsPerMultiProcessor = 2048;
  gpu->maxBlocksPerMultiProcessor = 32;
  gpu->regsPerBlock = gpu->regsPerMultiprocessor = 1 << 16;
  gpu->sharedMemPerBlock = shared_bytes_per_block;
  gpu->sharedMemPerMultiprocessor = 228 << 10;
  gpu->maxGridSize[0] = 0x7fffffff;
  gpu->unifiedAddressing = 1;
  return cudaSuccess;
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, void const* kernel) {
  name_of(kernel);
  *attributes = {};
  attributes->numRegs = registers;
  attributes->maxThreadsPerBlock = most_threads;
  attributes->maxDynamicSharedSizeBytes = shared_bytes_per_block;
  return cudaSuccess;
}
cudaError_t cudaFuncSetCacheConfig(void const*, cudaFuncCache cache) { return prefer(cache); }
cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache cache) { return prefer(cache); }
cudaError_t cudaGetDeviceCount(int* count) { return answer(count, 1); }
cudaError_t cudaGetDevice(int* device) { return answer(device, 0); }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }

cudaError_t cudaMemGetInfo(std::size_t* left, std::size_t* total) {
  return answer(left, *total = std::size_t{80} << 30);
}
cudaError_t cudaMalloc(void** memory, std::size_t bytes) { return allocate(memory, bytes); }
cudaError_t cudaMallocHost(void** memory, std::size_t bytes) { return allocate(memory, bytes); }
cudaError_t cudaHostAlloc(void** memory, std::size_t bytes, unsigned) {
  return allocate(memory, bytes);
}
cudaError_t cudaFree(void* memory) {
  std::free(memory);
  return cudaSuccess;
}
cudaError_t cudaFreeHost(void* memory) { return cudaFree(memory); }
cudaError_t cudaMemcpy(void* to, void const* from, std::size_t bytes, cudaMemcpyKind) {
  std::memmove(to, from, bytes);
  return cudaSuccess;
}
cudaError_t cudaMemcpyAsync(void* to, void const* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t) {
  return cudaMemcpy(to, from, bytes, kind);
}
cudaError_t cudaMemcpyToSymbol(void const*, void const*, std::size_t, std::size_t, cudaMemcpyKind) {
  return cudaSuccess;
}
cudaError_t cudaMemset(void* memory, int value, std::size_t bytes) {
  std::memset(memory, value, bytes);
  return cudaSuccess;
}
cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t) {
  return cudaMemset(memory, value, bytes);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return answer(least, *greatest = 0);
}
cudaError_t cudaStreamCreate(cudaStream_t* stream) { return give_a_handle(stream); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  return give_a_handle(stream);
}
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }
cudaError_t cudaEventCreate(cudaEvent_t* event) { return give_a_handle(event); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return give_a_handle(event); }
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventQuery(cudaEvent_t) { return cudaSuccess; }

// tests/doubles/cublas.cpp checks these calls' arguments. cuBLASLt's descriptors are the real ones.
#define SUCCEED(name) \
  int name() { return 0; }

SUCCEED(cublasCreate_v2)
SUCCEED(cublasSetStream_v2)
SUCCEED(cublasSetMathMode)
SUCCEED(cublasSetWorkspace_v2)
SUCCEED(cublasGemmEx_64)
SUCCEED(cublasGemmBatchedEx_64)
SUCCEED(cublasGemmStridedBatchedEx_64)
SUCCEED(cublasLtMatmulAlgoGetHeuristic)
}
// NOLINTEND
