// The bindings of gelu_norm and residual_norm.
#pragma once

#include "arrays.h"
#include "norms.h"

namespace mi_fast::cpu {

template <typename T>
Affine<T> affine_of(const std::optional<Pair>& pair, Index width) {
  if (!pair) return {nullptr, nullptr};
  return {data<T>(pair->first, {width}), data<T>(pair->second, {width})};
}

template <typename T>
GeluNorm<T> gelu_norm_of(const Array& x, const Array& x_bias, const Pair& norm, float epsilon) {
  const Index rows = x.shape(0), width = x.shape(1);
  return {
      .x = data<const T>(x, {rows, width}),
      .x_bias = data<const T>(x_bias, {width}),
      .norm = affine_of<const T>(norm, width),
      .rows = rows,
      .width = width,
      .epsilon = epsilon,
  };
}

inline void bind_gelu_norm(const Array& x, const Array& x_bias, const Pair& norm, float epsilon, const Array& out) {
  with_type_of(x, [&](auto type) {
    using T = decltype(type);
    const auto op = gelu_norm_of<T>(x, x_bias, norm, epsilon);
    T* target = data<T>(out, {op.rows, op.width});
    const Unlocked unlocked;
    op.forward(target);
  });
}

inline void bind_gelu_norm_backward(const Array& x, const Array& x_bias, const Pair& norm, float epsilon,
                                    const Array& upstream, const Array& dx, const Array& dx_bias, const Pair& dnorm) {
  with_type_of(x, [&](auto type) {
    using T = decltype(type);
    const auto op = gelu_norm_of<T>(x, x_bias, norm, epsilon);
    const T* source = data<const T>(upstream, {op.rows, op.width});
    T* x_gradient = data<T>(dx, {op.rows, op.width});
    T* x_bias_gradient = data<T>(dx_bias, {op.width});
    const Affine<T> norm_gradients = affine_of<T>(dnorm, op.width);
    const Unlocked unlocked;
    op.backward(source, x_gradient, x_bias_gradient, norm_gradients);
  });
}

template <typename T>
ResidualNorm<T> residual_norm_of(const Array& branch, const std::optional<Pair>& inner, const Pair& outer,
                                 float epsilon, double dropout, uint64_t seed) {
  require(dropout >= 0 && dropout < 1, "dropout must be at least 0 and below 1");
  const Index rows = branch.shape(0), width = branch.shape(1);
  return {
      .branch = data<const T>(branch, {rows, width}),
      .inner = affine_of<const T>(inner, width),
      .outer = affine_of<const T>(outer, width),
      .rows = rows,
      .width = width,
      .epsilon = epsilon,
      .dropout = dropout,
      .seed = seed,
  };
}

inline void bind_residual_norm(const Array& branch, const std::optional<Pair>& inner, const Pair& outer, float epsilon,
                               double dropout, uint64_t seed, const Optional& residual, const Array& stream,
                               const Array& normed) {
  with_type_of(branch, [&](auto type) {
    using T = decltype(type);
    const auto op = residual_norm_of<T>(branch, inner, outer, epsilon, dropout, seed);
    const T* added = data<const T>(residual, {op.rows, op.width});
    T* stream_out = data<T>(stream, {op.rows, op.width});
    T* normed_out = data<T>(normed, {op.rows, op.width});
    const Unlocked unlocked;
    op.forward(added, stream_out, normed_out);
  });
}

inline void bind_residual_norm_backward(const Array& branch, const std::optional<Pair>& inner, const Pair& outer,
                                        float epsilon, double dropout, uint64_t seed, const Array& stream,
                                        const Optional& dstream, const Array& dnormed, const Array& dbranch,
                                        const Optional& dresidual, const std::optional<Pair>& dinner,
                                        const Pair& douter) {
  require(inner.has_value() == dinner.has_value(), "an inner norm and its gradients come together");
  with_type_of(branch, [&](auto type) {
    using T = decltype(type);
    const auto op = residual_norm_of<T>(branch, inner, outer, epsilon, dropout, seed);
    const T* saved_stream = data<const T>(stream, {op.rows, op.width});
    const T* stream_upstream = data<const T>(dstream, {op.rows, op.width});
    const T* normed_upstream = data<const T>(dnormed, {op.rows, op.width});
    T* branch_gradient = data<T>(dbranch, {op.rows, op.width});
    T* residual_gradient = data<T>(dresidual, {op.rows, op.width});
    const Affine<T> inner_gradients = affine_of<T>(dinner, op.width);
    const Affine<T> outer_gradients = affine_of<T>(douter, op.width);
    const Unlocked unlocked;
    op.backward(saved_stream, stream_upstream, normed_upstream, branch_gradient, residual_gradient, inner_gradients,
                outer_gradients);
  });
}

}  // namespace mi_fast::cpu
