// The attention of kernels/tree_attention.py. Paths are short, so it reads the pool in place and needs no tiles.
#pragma once

#include "attention.h"

namespace mi_fast::cpu {

template <typename T>
struct TreeAttention {
  Heads<const T> q, k, v;
  Index heads, width;
  const int32_t* paths;  // [nodes, depth]: rows of k and v, then -1.
  Index depth;
  const T* bias;  // [heads, side, side]
  Index side;
  float scale;

  void run(Heads<T> out) const {
    const int threads = threads_for(4 * q.tokens * heads * depth * ceil_div(width, LANES));
    in_parallel(q.tokens * heads, threads, [&](int, Index first, Index end) {
      const Buffer<float> weights(round_up(depth, LANES));
      for (Index task = first; task < end; ++task) attend(task / heads, task % heads, weights.data(), out);
    });
  }

 private:
  void attend(Index node, Index head, float* weights, Heads<T> out) const {
    const int32_t* path = paths + node * depth;
    const Index length = std::find_if(path, path + depth, [](int32_t row) { return row < 0; }) - path;
    for (Index step = 0; step < length; ++step) {
      Floats products{};
      for_each_vector(width, [&](Index at, auto count) {
        products += load(q.at(node, head) + at, count) * load(k.at(path[step], head) + at, count);
      });
      weights[step] = sum_of(products);
    }
    const T* own_bias = bias + (head * side + std::max<Index>(length - 1, 0)) * side;
    const float factor = exponentiate(weights, scale, own_bias, length, length, weights);
    for_each_vector(width, [&](Index at, auto count) {
      Floats total{};
      for (Index step = 0; step < length; ++step) total += load(v.at(path[step], head) + at, count) * weights[step];
      store(out.at(node, head) + at, total * factor, count);
    });
  }
};

}  // namespace mi_fast::cpu
