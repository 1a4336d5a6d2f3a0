#include "device.h"

#include <cuda.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>

namespace null_gpu {
namespace {

constexpr size_t kFirstAddress = 0x100000000000;  // Far from the host's heap and its mapped files.
constexpr size_t kContextBytes = 600 << 20;       // A real context and its loaded kernels take about this much.

std::atomic<size_t> next_address{kFirstAddress};
std::mutex memory_lock;
// Never destroyed, since torch still frees memory while the process exits.
auto& block_bytes = *new std::map<size_t, size_t>;

const char* setting(const char* name) {
  const char* value = getenv(name);
  if (!value) die("start the command through `python -m tests.null_gpu`");
  return value;
}

int visible_devices() {
  int installed = atoi(setting("NULL_GPU_COUNT"));
  const char* listed = getenv("CUDA_VISIBLE_DEVICES");
  if (!listed) return installed;
  int count = *listed ? 1 + std::count(listed, listed + strlen(listed), ',') : 0;
  return std::min(installed, count);
}

}  // namespace

Counters null_gpu_counters;
Capture capture;
thread_local int current_device = 0;
thread_local bool thread_is_capturing = false;
thread_local bool thread_is_relaxed = false;

const Card& card() {
  static const Card described = {
      .name = strdup(setting("NULL_GPU_NAME")),
      .count = visible_devices(),
      .major = atoi(setting("NULL_GPU_MAJOR")),
      .minor = atoi(setting("NULL_GPU_MINOR")),
      .multiprocessors = atoi(setting("NULL_GPU_MULTIPROCESSORS")),
      .threads_per_multiprocessor = atoi(setting("NULL_GPU_THREADS_PER_MULTIPROCESSOR")),
      .shared_bytes_per_block = atoi(setting("NULL_GPU_SHARED_BYTES_PER_BLOCK")),
      .memory_bytes = size_t(atof(setting("NULL_GPU_MEMORY_GIB")) * (1 << 30)),
  };
  return described;
}

// The runtime and the driver number their attributes alike.
int attribute(int which) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return card().major;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return card().minor;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return card().multiprocessors;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return card().threads_per_multiprocessor;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
      return card().shared_bytes_per_block;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
      return 48 << 10;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
      return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z:
      return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
      return 2147483647;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
      return 65535;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR:
      return 65536;
    // These steer only timing, which means nothing here, so every card answers as an H100.
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
      return 1980000;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
      return 2619000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
      return 5120;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
      return 50 << 20;
    default:
      return 0;
  }
}

void die(const char* fault) {
  fprintf(stderr, "NULL GPU: %s\n", fault);
  abort();
}

size_t next_handle() {
  static std::atomic<size_t> last{0x1000};
  return last += 64;
}

size_t reserve_addresses(size_t bytes) {
  size_t pages = (bytes + kPageBytes - 1) / kPageBytes;
  return next_address.fetch_add(pages * kPageBytes);
}

bool is_on_device(const void* pointer) {
  return size_t(pointer) >= kFirstAddress && size_t(pointer) < next_address;
}

// A process is taken to work on one device, so all of its devices draw on one card's memory.
size_t free_bytes() { return card().memory_bytes - kContextBytes - null_gpu_counters.held_bytes; }

bool take_memory(size_t key, size_t bytes) {
  std::lock_guard<std::mutex> guard(memory_lock);
  if (bytes > free_bytes()) {
    null_gpu_counters.refused_allocations++;
    return false;
  }
  block_bytes[key] = bytes;
  long held = null_gpu_counters.held_bytes += bytes;
  if (held > null_gpu_counters.peak_bytes) null_gpu_counters.peak_bytes = held;
  return true;
}

void release_memory(size_t key) {
  std::lock_guard<std::mutex> guard(memory_lock);
  null_gpu_counters.held_bytes -= block_bytes[key];
  block_bytes.erase(key);
}

bool is_captured(void* stream) { return stream && stream == capture.stream; }

void forbid_during_capture(const char* call) {
  if (thread_is_capturing && !thread_is_relaxed) die((std::string(call) + " during a capture").c_str());
}

void count_launch(void* stream) {
  null_gpu_counters.launches_by_device[current_device]++;
  if (is_captured(stream)) {
    null_gpu_counters.captured_launches++;
    capture.launches++;
    return;
  }
  if (thread_is_capturing) die("work on another stream during a capture");
  null_gpu_counters.launches++;
}

// For libraries whose stream is hidden in a handle. Nothing but the captured pass calls them during a capture.
void count_library_launch() { count_launch(capture.stream); }

// A thread that loads data may wait as it likes: that does not keep work from the device.
void count_wait(std::atomic<long>& counter) {
  char name[16] = "";
  prctl(PR_GET_NAME, name);
  bool feeds_the_device = gettid() == getpid() || strstr(name, "autograd");
  if (feeds_the_device) counter++;
}

}  // namespace null_gpu
