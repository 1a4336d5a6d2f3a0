// Work split over OpenMP's threads, which are torch's own, and the memory that they work in.
#pragma once

#include <omp.h>

#include <atomic>
#include <exception>
#include <memory>
#include <new>
#include <vector>

#include "vectors.h"

namespace mi_fast::cpu {

// Below this many vector operations, waking another thread costs more than it saves.
constexpr Index LEAST_WORK_PER_THREAD = 8192;

inline int threads_for(Index work) {
  return static_cast<int>(std::clamp<Index>(work / LEAST_WORK_PER_THREAD, 1, omp_get_max_threads()));
}

// Calls `run(share, first, end)` on `shares` equal ranges of `count` items. The ranges are fixed, so results repeat.
template <typename Run>
void in_parallel(Index count, int shares, Run run) {
  std::exception_ptr failure;
#pragma omp parallel for schedule(static) if (shares > 1)
  for (int share = 0; share < shares; ++share) {
    const Index first = count * share / shares;
    const Index end = count * (share + 1) / shares;
    try {
      if (first < end) run(share, first, end);
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

// Tasks whose results do not depend on who does them. A thread does a range of its own in order, and then helps the
// others, since cores are seldom equally fast.
class Tasks {
 public:
  Tasks(Index count, int threads) : ranges_(threads) {
    for (int thread = 0; thread < threads; ++thread) {
      ranges_[thread].next = count * thread / threads;
      ranges_[thread].end = count * (thread + 1) / threads;
    }
  }

  // Calls `work(thread)` on each thread, which then calls `each`.
  template <typename Work>
  void start(Work work) {
    in_parallel(ranges_.size(), ranges_.size(), [&](int thread, Index, Index) { work(thread); });
  }

  template <typename Do>
  void each(int thread, Do do_task) {
    for (size_t turn = 0; turn < ranges_.size(); ++turn) {
      Range& range = ranges_[(thread + turn) % ranges_.size()];
      for (Index task = range.next++; task < range.end; task = range.next++) do_task(task);
    }
  }

 private:
  struct alignas(CACHE_LINE) Range {
    std::atomic<Index> next;
    Index end;
  };

  std::vector<Range> ranges_;
};

// Aligned memory that starts out undefined.
template <typename T>
class Buffer {
 public:
  explicit Buffer(Index size) : size_(size), memory_(new char[size * sizeof(T) + CACHE_LINE]) {}

  T* data() const { return reinterpret_cast<T*>(round_up(reinterpret_cast<Index>(memory_.get()), CACHE_LINE)); }
  void clear() { std::memset(data(), 0, size_ * sizeof(T)); }

 private:
  Index size_;
  std::unique_ptr<char[]> memory_;
};

// Sums over rows that several threads go through. Each adds to its own copy.
class ColumnSums {
 public:
  ColumnSums(int shares, Index width)
      : shares_(shares), width_(width), stride_(round_up(width, LANES)), sums_(shares * stride_) {
    sums_.clear();
  }

  // Has room for whole registers.
  float* of(int share) const { return sums_.data() + share * stride_; }

  template <typename T>
  void write_to(T* target) const {
    for_each_vector(width_, [&](Index at, auto count) {
      Floats total{};
      for (int share = 0; share < shares_; ++share) total += load(of(share) + at);
      store(target + at, total, count);
    });
  }

 private:
  int shares_;
  Index width_, stride_;
  Buffer<float> sums_;
};

}  // namespace mi_fast::cpu
