// gelu_norm and residual_norm of kernels/, forward and backward. A row is read once and worked on in the cache.
// The backward passes compute the statistics, the GELU and the dropout mask again, so that none of them is stored.
#pragma once

#include "threads.h"

namespace mi_fast::cpu {

// A LayerNorm's parameters, or their gradients. Both are null where there is no such norm.
template <typename T>
struct Affine {
  T* weight;
  T* bias;
};

// A row of floats with room for whole registers.
class Row {
 public:
  explicit Row(Index width) : width_(width), buffer_(round_up(width, LANES)), values_(buffer_.data()) {}

  Floats get(Index at) const { return load(values_ + at); }
  void set(Index at, Floats values, int count) { store(values_ + at, first_lanes(values, count)); }

  template <typename T>
  void read_from(const T* source) {
    for_each_vector(width_, [&](Index at, auto count) { set(at, load(source + at, count), count); });
  }

  // To mean 0 and variance 1. Returns the factor that this took.
  float standardize(float epsilon) {
    const float mean = sum([](Floats values) { return values; }) / width_;
    const float variance = sum([=](Floats values) { return (values - mean) * (values - mean); }) / width_;
    const float factor = 1 / std::sqrt(variance + epsilon);
    for_each_vector(width_, [&](Index at, auto count) { set(at, (get(at) - mean) * factor, count); });
    return factor;
  }

 private:
  template <typename Term>
  float sum(Term term) const {
    Floats even{}, odd{};  // Two chains of additions run at once.
    for_each_vector(width_, [&](Index at, auto count) {
      even += first_lanes(term(get(at)), count);
      std::swap(even, odd);
    });
    return sum_of(even + odd);
  }

  Index width_;
  Buffer<float> buffer_;
  float* values_;
};

template <typename T>
inline Floats apply(Affine<const T> affine, Floats standard, Index at, int count) {
  return standard * load(affine.weight + at, count) + load(affine.bias + at, count);
}

// The backward pass of one LayerNorm, over the rows of all threads.
template <typename T>
class NormBackward {
 public:
  NormBackward(const T* weight, Index width, float epsilon, int threads)
      : weight_(weight), width_(width), epsilon_(epsilon), weight_sums_(threads, width), bias_sums_(threads, width) {}

  // Turns `gradient` from that of the norm's output into that of its input. `input` is standardized on the way.
  void pass(Row& input, Row& gradient, int share) const {
    const float factor = input.standardize(epsilon_);
    float* weight_sums = weight_sums_.of(share);
    float* bias_sums = bias_sums_.of(share);
    Floats total{}, along_input{};
    for_each_vector(width_, [&](Index at, auto count) {
      const Floats upstream = gradient.get(at);
      const Floats weighted = upstream * load(weight_ + at, count);
      add_to(weight_sums + at, upstream * input.get(at));
      add_to(bias_sums + at, upstream);
      total += weighted;
      along_input += weighted * input.get(at);
      gradient.set(at, weighted, count);
    });
    const float mean = sum_of(total) / width_;
    const float slope = sum_of(along_input) / width_;
    for_each_vector(width_, [&](Index at, auto count) {
      gradient.set(at, (gradient.get(at) - mean - input.get(at) * slope) * factor, count);
    });
  }

  void write_to(Affine<T> gradients) const {
    weight_sums_.write_to(gradients.weight);
    bias_sums_.write_to(gradients.bias);
  }

 private:
  const T* weight_;
  Index width_;
  float epsilon_;
  ColumnSums weight_sums_, bias_sums_;
};

struct Gelu {
  Floats value, slope;

  // The normal distribution's tail is formula 26.2.17 of Abramowitz and Stegun, which is within 7.5e-8.
  explicit Gelu(Floats x) {
    const Floats density = exp_of_negative(x * x * -0.5f) * 0.398942280f;
    const Floats t = 1 / (absolute(x) * 0.2316419f + 1);
    Floats series = t * 1.330274429f - 1.821255978f;
    series = series * t + 1.781477937f;
    series = series * t - 0.356563782f;
    series = series * t + 0.319381530f;
    const Floats tail = density * series * t;
    const Floats below = x < 0 ? tail : 1 - tail;
    value = x * below;
    slope = below + x * density;
  }
};

template <typename T>
struct GeluNorm {
  const T* x;
  const T* x_bias;
  Affine<const T> norm;
  Index rows, width;
  float epsilon;

  int threads() const { return threads_for(16 * rows * width / LANES); }
  Gelu gelu(Index row, Index at, int count) const {
    return Gelu(load(x + row * width + at, count) + load(x_bias + at, count));
  }

  void forward(T* out) const {
    in_parallel(rows, threads(), [*this, out](int, Index first, Index end) {
      Row values(width);
      for (Index row = first; row < end; ++row) {
        for_each_vector(width, [&](Index at, auto count) {
          __builtin_prefetch(out + row * width + at, 1);
          __builtin_prefetch(x + (row + 1) * width + at);
          values.set(at, gelu(row, at, count).value, count);
        });
        values.standardize(epsilon);
        for_each_vector(width, [&](Index at, auto count) {
          store(out + row * width + at, apply(norm, values.get(at), at, count), count);
        });
      }
    });
  }

  void backward(const T* upstream, T* x_gradient, T* x_bias_gradient, Affine<T> norm_gradients) const {
    const NormBackward<T> norm_backward(norm.weight, width, epsilon, threads());
    const ColumnSums x_bias_sums(threads(), width);
    in_parallel(rows, threads(), [&, *this](int share, Index first, Index end) {
      Row values(width), slopes(width), gradient(width);
      float* own_sums = x_bias_sums.of(share);
      for (Index row = first; row < end; ++row) {
        for_each_vector(width, [&](Index at, auto count) {
          __builtin_prefetch(x_gradient + row * width + at, 1);
          const Gelu own = gelu(row, at, count);
          values.set(at, own.value, count);
          slopes.set(at, own.slope, count);
          gradient.set(at, load(upstream + row * width + at, count), count);
        });
        norm_backward.pass(values, gradient, share);
        for_each_vector(width, [&](Index at, auto count) {
          const Floats own = gradient.get(at) * slopes.get(at);
          store(x_gradient + row * width + at, own, count);
          add_to(own_sums + at, own);
        });
      }
    });
    norm_backward.write_to(norm_gradients);
    x_bias_sums.write_to(x_bias_gradient);
  }
};

// A mask that is a hash of the seed, the row and the column.
class RowDropout {
 public:
  RowDropout(double rate, uint64_t seed, Index row)
      : threshold_(static_cast<uint32_t>(rate * 4294967296.0)), gain_(1 / (1 - rate)) {
    uint64_t key = seed + row * 0x9e3779b97f4a7c15u;  // SplitMix64.
    key = (key ^ (key >> 30)) * 0xbf58476d1ce4e5b9u;
    key = (key ^ (key >> 27)) * 0x94d049bb133111ebu;
    key ^= key >> 31;
    first_key_ = static_cast<uint32_t>(key);
    second_key_ = static_cast<uint32_t>(key >> 32);
  }

  Floats operator()(Floats values, Index at) const {
    if (threshold_ == 0) return values;
    Words hash = (Words)lane_numbers() + (static_cast<uint32_t>(at) + first_key_);
    hash = (hash ^ (hash >> 16)) * 0x7feb352du + second_key_;
    hash = (hash ^ (hash >> 15)) * 0x846ca68bu;
    return (hash ^ (hash >> 16)) < threshold_ ? Floats{} : values * gain_;
  }

 private:
  uint32_t threshold_;
  float gain_;
  uint32_t first_key_, second_key_;
};

// stream = residual + dropout(inner(branch)), and normed = outer(stream).
template <typename T>
struct ResidualNorm {
  const T* branch;  // The backward pass needs it only with an inner norm.
  Affine<const T> inner, outer;
  Index rows, width;
  float epsilon;
  double dropout;
  uint64_t seed;

  int threads() const { return threads_for(8 * rows * width / LANES); }

  // `residual` may be null.
  void forward(const T* residual, T* stream, T* normed) const {
    in_parallel(rows, threads(), [=, *this](int, Index first, Index end) {
      Row values(width);
      for (Index row = first; row < end; ++row) {
        const Index start = row * width;
        const RowDropout drop(dropout, seed, row);
        values.read_from(branch + start);
        if (inner.weight) values.standardize(epsilon);
        for_each_vector(width, [&](Index at, auto count) {
          __builtin_prefetch(branch + start + width + at);
          __builtin_prefetch(normed + start + at, 1);
          Floats sum = drop(inner.weight ? apply(inner, values.get(at), at, count) : values.get(at), at);
          if (residual) sum += load(residual + start + at, count);
          store(stream + start + at, sum, count);
        });
        values.read_from(stream + start);  // As it was rounded, which is what the backward pass sees.
        values.standardize(epsilon);
        for_each_vector(width, [&](Index at, auto count) {
          store(normed + start + at, apply(outer, values.get(at), at, count), count);
        });
      }
    });
  }

  // `stream_upstream` and `residual_gradient` may be null.
  void backward(const T* stream, const T* stream_upstream, const T* normed_upstream, T* branch_gradient,
                T* residual_gradient, Affine<T> inner_gradients, Affine<T> outer_gradients) const {
    const NormBackward<T> inner_backward(inner.weight, width, epsilon, threads());
    const NormBackward<T> outer_backward(outer.weight, width, epsilon, threads());
    in_parallel(rows, threads(), [&, *this](int share, Index first, Index end) {
      Row input(width), gradient(width);
      for (Index row = first; row < end; ++row) {
        const Index start = row * width;
        const RowDropout drop(dropout, seed, row);
        input.read_from(stream + start);
        gradient.read_from(normed_upstream + start);
        outer_backward.pass(input, gradient, share);
        for_each_vector(width, [&](Index at, auto count) {
          Floats total = gradient.get(at);
          if (stream_upstream) total += load(stream_upstream + start + at, count);
          if (residual_gradient) store(residual_gradient + start + at, total, count);
          gradient.set(at, drop(total, at), count);
        });
        if (inner.weight) {
          input.read_from(branch + start);
          inner_backward.pass(input, gradient, share);
        }
        for_each_vector(width,
                        [&](Index at, auto count) { store(branch_gradient + start + at, gradient.get(at), count); });
      }
    });
    outer_backward.write_to(outer_gradients);
    if (inner.weight) inner_backward.write_to(inner_gradients);
  }
};

}  // namespace mi_fast::cpu
