// The CUDA driver, which Triton and torch's expandable segments call. Calls that are not here succeed and do nothing.
#include <cuda.h>

#include "device.h"

using namespace null_gpu;

namespace {

// Triton launches nothing for an empty grid, so only the upper limits can be broken.
CUresult launch_kernel(unsigned grid_y, unsigned grid_z, unsigned shared_bytes, CUstream stream) {
  if (grid_y > 65535 || grid_z > 65535) die("a kernel was launched with an invalid grid");
  if (int(shared_bytes) > card().shared_bytes_per_block) die("a kernel needs more shared memory than the card has");
  count_launch(stream);
  return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

// Devices and contexts.

CUresult cuDriverGetVersion(int* version) {
  *version = kCudaVersion;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  *device = index;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  *device = current_device;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  *value = attribute(which);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* is_active) {
  *flags = 0;
  *is_active = 1;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  static const CUcontext only = new_handle<CUcontext>();
  *context = only;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult, const char** text) {
  *text = "an error of the null GPU";
  return CUDA_SUCCESS;
}

// Memory.

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t, CUdeviceptr, unsigned long long) {
  *address = reserve_addresses(bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp*,
                     unsigned long long) {
  *handle = next_handle();
  return take_memory(*handle, bytes) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  release_memory(handle);
  return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp*, CUmemAllocationGranularity_flags) {
  *bytes = kPageBytes;
  return CUDA_SUCCESS;
}

// Triton asks this of every pointer, and so refuses a tensor that was left on the host.
CUresult cuPointerGetAttribute(void* value, CUpointer_attribute, CUdeviceptr pointer) {
  *(CUdeviceptr*)value = pointer;
  return is_on_device((void*)pointer) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* which, void** values, CUdeviceptr pointer) {
  bool is_ours = is_on_device((void*)pointer);
  for (unsigned index = 0; index < count; index++) {
    if (which[index] == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) *(CUdeviceptr*)values[index] = is_ours ? pointer : 0;
    if (which[index] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) *(unsigned*)values[index] = is_ours ? CU_MEMORYTYPE_DEVICE : 0;
  }
  return CUDA_SUCCESS;
}

// Kernels.

CUresult cuModuleLoadData(CUmodule* module, const void*) {
  *module = new_handle<CUmodule>();
  null_gpu_counters.loaded_kernels++;
  return CUDA_SUCCESS;
}

CUresult cuModuleLoad(CUmodule* module, const char*) { return cuModuleLoadData(module, nullptr); }

CUresult cuModuleUnload(CUmodule) {
  forbid_during_capture("cuModuleUnload");
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char*) {
  *function = new_handle<CUfunction>();
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction) {
  *value = 0;
  if (which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) *value = 1024;
  if (which == CU_FUNC_ATTRIBUTE_NUM_REGS) *value = 32;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction, unsigned, unsigned grid_y, unsigned grid_z, unsigned, unsigned, unsigned,
                        unsigned shared_bytes, CUstream stream, void**, void**) {
  return launch_kernel(grid_y, grid_z, shared_bytes, stream);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction, void**, void**) {
  return launch_kernel(config->gridDimY, config->gridDimZ, config->sharedMemBytes, config->hStream);
}

}  // extern "C"
