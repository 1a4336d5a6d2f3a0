// The state of a GPU that does nothing: what it counts, the memory that it hands out, and the rules of a capture.
#pragma once

#include <atomic>
#include <cstddef>

namespace null_gpu {

constexpr int kMostDevices = 8;
constexpr int kCudaVersion = 13000;
constexpr size_t kPageBytes = 2 << 20;

// counters.py reads this structure, so keep the two in the same order.
struct Counters {
  std::atomic<long> launches;           // Kernels, copies and fills that the host sent one by one.
  std::atomic<long> captured_launches;  // Those that went into a graph.
  std::atomic<long> replayed_launches;  // Those that replays of graphs stand for.
  std::atomic<long> captures;
  std::atomic<long> replays;
  std::atomic<long> host_waits;   // The main thread, or autograd's, waited for a stream or the device.
  std::atomic<long> event_waits;  // One of them waited for an event.
  std::atomic<long> collectives;
  std::atomic<long> loaded_kernels;  // Triton's and Inductor's. Each was compiled, or read from a cache, just then.
  std::atomic<long> refused_allocations;
  std::atomic<long> held_bytes;
  std::atomic<long> peak_bytes;
  std::atomic<long> launches_by_device[kMostDevices];
};
extern "C" Counters null_gpu_counters;

// What cards.py put into the environment.
struct Card {
  const char* name;
  int count;
  int major;
  int minor;
  int multiprocessors;
  int threads_per_multiprocessor;
  int shared_bytes_per_block;
  size_t memory_bytes;
};
const Card& card();
int attribute(int which);
extern thread_local int current_device;

[[noreturn]] void die(const char* fault);

// A value that is not null and that no other handle has.
size_t next_handle();
template <class Handle>
Handle new_handle() {
  return (Handle)next_handle();
}

// Device memory is only addresses, so a model of any size costs the host nothing.
size_t reserve_addresses(size_t bytes);
bool is_on_device(const void* pointer);
bool take_memory(size_t key, size_t bytes);
void release_memory(size_t key);
size_t free_bytes();

struct Capture {
  std::atomic<void*> stream{nullptr};
  std::atomic<long> id{0};
  std::atomic<long> launches{0};
  std::atomic<bool> is_spoilt{false};
};
extern Capture capture;
extern thread_local bool thread_is_capturing;
extern thread_local bool thread_is_relaxed;  // The allocator lifts the rules for its own calls.

bool is_captured(void* stream);
void forbid_during_capture(const char* call);
void count_launch(void* stream);
void count_library_launch();
void count_wait(std::atomic<long>& counter);

}  // namespace null_gpu
