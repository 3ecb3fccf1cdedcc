// A libcuda.so.1 with no GPU behind it. Even in its deviceless mode, cuDNN hands the kernels that
// it has compiled to a driver. This one accepts them, and refuses all else.

namespace {

constexpr int success = 0;
constexpr int no_device = 100;

int give_a_handle(void** handle) {
  static char object;
  *handle = &object;
  return success;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the driver's names
extern "C" {

int cuLibraryLoadData(void** library) { return give_a_handle(library); }
int cuLibraryGetKernel(void** kernel) { return give_a_handle(kernel); }
int cuLibraryUnload() { return success; }
int cuKernelSetAttribute() { return success; }
int cuFuncSetAttribute() { return success; }

#define REFUSE(name) \
  int name() { return no_device; }

REFUSE(cuCtxGetCurrent)
REFUSE(cuCtxGetDevice)
REFUSE(cuCtxGetLimit)
REFUSE(cuCtxPopCurrent)
REFUSE(cuCtxPushCurrent)
REFUSE(cuDeviceGet)
REFUSE(cuDeviceGetAttribute)
REFUSE(cuDeviceGetCount)
REFUSE(cuDevicePrimaryCtxRelease)
REFUSE(cuDevicePrimaryCtxReset)
REFUSE(cuDevicePrimaryCtxRetain)
REFUSE(cuDriverGetVersion)
REFUSE(cuFuncGetAttribute)
REFUSE(cuGetErrorName)
REFUSE(cuGetErrorString)
REFUSE(cuInit)
REFUSE(cuKernelGetAttribute)
REFUSE(cuLaunchCooperativeKernel)
REFUSE(cuLaunchKernel)
REFUSE(cuLaunchKernelEx)
REFUSE(cuLibraryLoadFromFile)
REFUSE(cuLinkAddData)
REFUSE(cuLinkAddData_v2)
REFUSE(cuLinkAddFile_v2)
REFUSE(cuLinkComplete)
REFUSE(cuLinkCreate)
REFUSE(cuLinkCreate_v2)
REFUSE(cuLinkDestroy)
REFUSE(cuMemcpyDtoH_v2)
REFUSE(cuModuleGetFunction)
REFUSE(cuModuleGetGlobal_v2)
REFUSE(cuModuleLoadData)
REFUSE(cuModuleLoadDataEx)
REFUSE(cuModuleLoadFatBinary)
REFUSE(cuModuleUnload)
REFUSE(cuOccupancyMaxActiveBlocksPerMultiprocessor)
REFUSE(cuOccupancyMaxPotentialClusterSize)
REFUSE(cuStreamGetCtx)
REFUSE(cuStreamSynchronize)
REFUSE(cuTensorMapEncodeTiled)
}
// NOLINTEND(readability-identifier-naming)
