// The CUDA runtime. Calls that are not here succeed and do nothing.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>

#include "device.h"

using namespace null_gpu;

namespace {

constexpr float kElapsedMs = 50;  // Long, so that autotuners repeat their kernels only a few times.
constexpr size_t kHostPageBytes = 4096;

struct Graph {
  long launches;
};

int succeed() { return 0; }

cudaError_t launch_kernel(dim3 grid, dim3 block, cudaStream_t stream) {
  bool is_empty = !grid.x || !grid.y || !grid.z;
  bool is_too_large = grid.y > 65535 || grid.z > 65535 || block.x * block.y * block.z > 1024;
  if (is_empty || is_too_large) die("a kernel was launched with an invalid grid");
  count_launch(stream);
  return cudaSuccess;
}

}  // namespace

extern "C" {

// Devices.

cudaError_t cudaGetDeviceCount(int* count) {
  *count = card().count;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= card().count) return cudaErrorInvalidDevice;
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = kCudaVersion;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) { return cudaDriverGetVersion(version); }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) {
  *value = attribute(which);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {};
  strcpy(properties->name, card().name);
  properties->major = card().major;
  properties->minor = card().minor;
  properties->totalGlobalMem = card().memory_bytes;
  properties->multiProcessorCount = card().multiprocessors;
  properties->maxThreadsPerMultiProcessor = card().threads_per_multiprocessor;
  properties->maxBlocksPerMultiProcessor = card().threads_per_multiprocessor / 64;
  properties->warpSize = attribute(cudaDevAttrWarpSize);
  properties->maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock);
  for (int axis = 0; axis < 3; axis++) {
    properties->maxThreadsDim[axis] = attribute(cudaDevAttrMaxBlockDimX + axis);
    properties->maxGridSize[axis] = attribute(cudaDevAttrMaxGridDimX + axis);
  }
  properties->sharedMemPerBlock = attribute(cudaDevAttrMaxSharedMemoryPerBlock);
  properties->sharedMemPerBlockOptin = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  properties->sharedMemPerMultiprocessor = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  properties->regsPerBlock = attribute(cudaDevAttrMaxRegistersPerBlock);
  properties->regsPerMultiprocessor = attribute(cudaDevAttrMaxRegistersPerMultiprocessor);
  properties->l2CacheSize = attribute(cudaDevAttrL2CacheSize);
  properties->memoryBusWidth = attribute(cudaDevAttrGlobalMemoryBusWidth);
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* result) {
  void* found = dlsym(RTLD_DEFAULT, name);
  *function = found ? found : (void*)succeed;
  if (result) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

// Streams, events and waits.

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  *stream = new_handle<cudaStream_t>();
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new_handle<cudaEvent_t>();
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t, cudaEvent_t) {
  *ms = kElapsedMs;
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t) {
  forbid_during_capture("cudaEventQuery");
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t) {
  forbid_during_capture("cudaEventSynchronize");
  count_wait(null_gpu_counters.event_waits);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (is_captured(stream)) die("a wait for a stream that is being captured");
  forbid_during_capture("cudaStreamSynchronize");
  count_wait(null_gpu_counters.host_waits);
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  if (capture.stream) die("cudaDeviceSynchronize during a capture");
  count_wait(null_gpu_counters.host_waits);
  return cudaSuccess;
}

// Memory.

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = free_bytes();
  *total = card().memory_bytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  forbid_during_capture("cudaMalloc");
  size_t address = reserve_addresses(bytes);
  if (!take_memory(address, bytes)) return cudaErrorMemoryAllocation;
  *pointer = (void*)address;
  return cudaSuccess;
}

cudaError_t cudaFree(void* pointer) {
  forbid_during_capture("cudaFree");
  release_memory(size_t(pointer));
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned) {
  forbid_during_capture("cudaHostAlloc");
  return posix_memalign(pointer, kHostPageBytes, bytes) ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t cudaFreeHost(void* pointer) {
  forbid_during_capture("cudaFreeHost");
  free(pointer);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  *attributes = {};
  attributes->type = is_on_device(pointer) ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  bool touches_the_host = !is_on_device(to) || !is_on_device(from);
  if (touches_the_host && is_captured(stream)) die("a copy to or from the host during a capture");
  count_launch(stream);
  if (!is_on_device(to)) memset(to, 0, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void*, int, size_t, cudaStream_t stream) {
  count_launch(stream);
  return cudaSuccess;
}

// Kernels.

cudaError_t cudaLaunchKernel(const void*, dim3 grid, dim3 block, void**, size_t, cudaStream_t stream) {
  return launch_kernel(grid, block, stream);
}

cudaError_t __cudaLaunchKernel(void*, dim3 grid, dim3 block, void**, size_t, cudaStream_t stream) {
  return launch_kernel(grid, block, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void*, void**) {
  return launch_kernel(config->gridDim, config->blockDim, config->stream);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->ptxVersion = 10 * card().major + card().minor;
  attributes->binaryVersion = attributes->ptxVersion;
  attributes->maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock);
  attributes->maxDynamicSharedSizeBytes = attribute(cudaDevAttrMaxSharedMemoryPerBlock);
  attributes->numRegs = 32;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, size_t, unsigned) {
  *blocks = 4;
  return cudaSuccess;
}

// Graphs.

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  bool was_relaxed = thread_is_relaxed;
  thread_is_relaxed = *mode == cudaStreamCaptureModeRelaxed;
  *mode = was_relaxed ? cudaStreamCaptureModeRelaxed : cudaStreamCaptureModeGlobal;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  if (capture.stream) die("a capture began during a capture");
  capture.id++;
  capture.launches = 0;
  capture.stream = stream;
  thread_is_capturing = true;
  null_gpu_counters.captures++;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
  capture.stream = nullptr;
  thread_is_capturing = false;
  if (capture.is_spoilt.exchange(false)) return cudaErrorStreamCaptureInvalidated;
  *graph = (cudaGraph_t)(capture.id * 64);
  return cudaSuccess;
}

// For tests: the present capture will fail at its end, as a real one does after a forbidden call.
void null_gpu_spoil_capture() { capture.is_spoilt = bool(capture.stream); }

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  *status = is_captured(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                     cudaGraph_t* graph, const cudaGraphNode_t**, const cudaGraphEdgeData**,
                                     size_t* dependencies) {
  if (id) *id = capture.id;
  if (graph) *graph = (cudaGraph_t)(capture.id * 64);
  if (dependencies) *dependencies = 0;
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t, cudaGraphNode_t*, size_t* count) {
  *count = 1;  // torch asks only to warn of an empty graph.
  return cudaSuccess;
}

// torch instantiates a graph right after its capture.
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t, unsigned long long) {
  *executable = (cudaGraphExec_t) new Graph{capture.launches};
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  forbid_during_capture("cudaGraphExecDestroy");
  delete (Graph*)executable;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t) {
  null_gpu_counters.replays++;
  null_gpu_counters.replayed_launches += ((Graph*)executable)->launches;
  null_gpu_counters.launches_by_device[current_device]++;
  return cudaSuccess;
}

}  // extern "C"
