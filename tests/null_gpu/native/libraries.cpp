// cuBLAS and NVML. Arguments that are not read are left out of the signatures, which C's calling convention allows.
#include <cstdlib>

#include "device.h"

using namespace null_gpu;

extern "C" {

// convolutions.py calls this too.
int null_gpu_launch() {
  count_library_launch();
  return 0;
}

int cublasGemmEx() { return null_gpu_launch(); }
int cublasGemmStridedBatchedEx() { return null_gpu_launch(); }
int cublasSgemm_v2() { return null_gpu_launch(); }
int cublasSgemmStridedBatched() { return null_gpu_launch(); }
int cublasLtMatmul() { return null_gpu_launch(); }

int cublasCreate_v2(void** handle) {
  if (capture.stream) die("cublasCreate during a capture");
  *handle = new_handle<void*>();
  return 0;
}

int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void*, int* found) {
  *found = 1;
  return 0;
}

// NVML sees every device, whatever CUDA_VISIBLE_DEVICES says.
int nvmlDeviceGetCount_v2(int* count) {
  *count = atoi(getenv("NULL_GPU_COUNT"));
  return 0;
}

}  // extern "C"
