// The end of a training step, as kernels/adamw_update.py describes it. Both passes run at the memory's speed.
#pragma once

#include <numeric>
#include <vector>

#include "threads.h"

namespace mi_fast::cpu {

// Threads share the work in pieces of this size, which is also as much as fp32 sums up without losing digits.
constexpr Index PIECE = 4096;

template <typename T>
double squared_norm(const T* values, Index size) {
  std::vector<double> sums(threads_for(size / LANES));
  in_parallel(ceil_div(size, PIECE), sums.size(), [&](int share, Index first, Index end) {
    double total = 0;
    for (Index start = first * PIECE; start < end * PIECE; start += PIECE) {
      Floats even{}, odd{};  // Two chains of additions run at once.
      for_each_vector(std::min(size - start, PIECE), [&](Index at, auto count) {
        const Floats own = load(values + start + at, count);
        even += own * own;
        std::swap(even, odd);
      });
      total += sum_of(even + odd);
    }
    sums[share] = total;
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

struct AdamW {
  double lr, beta1, beta2, eps, weight_decay;

  // `weights` may be null.
  template <typename T>
  void update(float* master, float* exp_avg, float* exp_avg_sq, const T* gradient, T* weights, Index size, double step,
              float divisor) const {
    if (!std::isfinite(divisor)) return;
    const float decay = 1 - lr * weight_decay;
    const float step_size = lr / (1 - std::pow(beta1, step));
    const float second_correction = 1 / std::sqrt(1 - std::pow(beta2, step));
    const float first_share = 1 - beta1, second_share = 1 - beta2, second_kept = beta2, epsilon = eps;
    in_parallel(ceil_div(size, PIECE), threads_for(size / LANES), [=](int, Index first, Index end) {
      const Index start = first * PIECE;
      for_each_vector(std::min(end * PIECE, size) - start, [=](Index offset, auto count) {
        const Index at = start + offset;
        const Floats own = load(gradient + at, count) / divisor;
        Floats mean = load(exp_avg + at, count);
        mean += (own - mean) * first_share;
        const Floats mean_square = load(exp_avg_sq + at, count) * second_kept + own * own * second_share;
        const Floats spread = square_root(mean_square) * second_correction + epsilon;
        const Floats updated = load(master + at, count) * decay - mean * step_size / spread;
        store(exp_avg + at, mean, count);
        store(exp_avg_sq + at, mean_square, count);
        store(master + at, updated, count);
        if (weights) store(weights + at, updated, count);
      });
    });
  }
};

}  // namespace mi_fast::cpu
