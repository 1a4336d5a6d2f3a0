// The bindings of linear layers, convolutions and batched products.
#pragma once

#include "arrays.h"
#include "batched_product.h"
#include "product.h"
#include "product_gradients.h"

namespace mi_fast::cpu {

inline Index packed_size(Index outputs, Index depth, Index value_bytes) {
  return Panels::size(ceil_div(depth * value_bytes, sizeof(Word)), outputs);
}

template <typename Weight>
Word* packed_data(const Array& packed, Index outputs, Index depth) {
  return reinterpret_cast<Word*>(data<int32_t>(packed, {packed_size(outputs, depth, sizeof(Weight))}));
}

inline void bind_pack_weights(const Array& weights, const Array& packed) {
  const Index outputs = weights.shape(0), depth = weights.shape(1);
  const auto run = [&](auto type) {
    using T = decltype(type);
    const T* source = data<const T>(weights, {outputs, depth});
    Word* target = packed_data<T>(packed, outputs, depth);
    const Unlocked unlocked;
    pack_weights(source, outputs, depth, target);
  };
  holds<int8_t>(weights) ? run(int8_t{}) : with_type_of(weights, run);
}

inline void bind_pack_weights_backward(const Array& weights, const Array& packed) {
  with_type_of(weights, [&](auto type) {
    using T = decltype(type);
    const Index outputs = weights.shape(0), taps = weights.shape(1), inputs = weights.shape(2);
    const T* source = data<const T>(weights, {outputs, taps, inputs});
    Word* target = packed_data<T>(packed, inputs, taps * outputs);
    const Unlocked unlocked;
    pack_weights_backward(source, outputs, taps, inputs, target);
  });
}

// `input` is images of [count, height, width, channels], or a matrix.
template <typename T>
Patches<T> patches_of(const Array& input, Index side, Index stride) {
  require(side > 0 && side % 2 == 1 && stride > 0, "a window needs an odd side and a positive stride");
  const Index count = input.shape(0), channels = input.shape(input.ndim() - 1);
  require(channels > 0, "the input has no channels");
  if (input.ndim() == 2) return {data<const T>(input, {count, channels}), count, 1, 1, channels, side, stride};
  const Index height = input.shape(1), width = input.shape(2);
  return {data<const T>(input, {count, height, width, channels}), count, height, width, channels, side, stride};
}

// With only its weights and bias filled in.
template <typename T, typename Weight, typename Out>
Product<T, Weight, Out> product_of(const Array& packed, const std::optional<Pair>& int8_steps_and_sums,
                                   const Optional& bias, Index outputs, Index depth) {
  return {
      .weights = {packed_data<Weight>(packed, outputs, depth), words_for<Weight>(depth)},
      .outputs = outputs,
      .weight_steps = int8_steps_and_sums ? data<const float>(int8_steps_and_sums->first, {outputs}) : nullptr,
      .weight_sums = int8_steps_and_sums ? data<const float>(int8_steps_and_sums->second, {outputs}) : nullptr,
      .bias = data<const T>(bias, {outputs}),
  };
}

inline void bind_product(const Array& input, Index side, Index stride, const Array& packed,
                         const std::optional<Pair>& int8_steps_and_sums, const Optional& bias, const Optional& residual,
                         bool relu, const Array& out) {
  const auto run = [&](auto input_type, auto weight_type, auto out_type) {
    using T = decltype(input_type);
    using Weight = decltype(weight_type);
    using Out = decltype(out_type);
    const Patches<T> patches = patches_of<T>(input, side, stride);
    const Index outputs = out.shape(1);
    auto product = product_of<T, Weight, Out>(packed, int8_steps_and_sums, bias, outputs, patches.depth());
    product.input = patches;
    product.residual = data<const Out>(residual, {patches.rows(), outputs});
    product.relu = relu;
    product.out = data<Out>(out, {patches.rows(), outputs});
    const Unlocked unlocked;
    product.run();
  };
  with_type_of(input, [&](auto type) {
    const auto with_weights = [&](auto weight) {
      holds<float>(out) ? run(type, weight, float{}) : run(type, weight, type);
    };
    int8_steps_and_sums ? with_weights(int8_t{}) : with_weights(type);
  });
}

inline void bind_weight_gradient(const Array& input, Index side, Index stride, const Array& upstream,
                                 const Array& out) {
  with_type_of(input, [&](auto type) {
    using T = decltype(type);
    const Patches<T> patches = patches_of<T>(input, side, stride);
    const Index outputs = out.shape(0);
    const WeightGradient<T> gradient{
        .input = patches,
        .upstream = data<const T>(upstream, {patches.rows(), outputs}),
        .outputs = outputs,
        .out = data<T>(out, {outputs, patches.depth()}),
    };
    const Unlocked unlocked;
    gradient.run();
  });
}

inline void bind_bias_gradient(const Array& upstream, const std::optional<Pair>& relu_output_and_passed,
                               const Array& out) {
  with_type_of(upstream, [&](auto type) {
    using T = decltype(type);
    const Index rows = upstream.shape(0), width = upstream.shape(1);
    const T* source = data<const T>(upstream, {rows, width});
    const T* relu_output =
        relu_output_and_passed ? data<const T>(relu_output_and_passed->first, {rows, width}) : nullptr;
    T* passed = relu_output_and_passed ? data<T>(relu_output_and_passed->second, {rows, width}) : nullptr;
    T* sums = data<T>(out, {width});
    const Unlocked unlocked;
    bias_gradient(source, relu_output, rows, width, passed, sums);
  });
}

template <typename T>
Matrices<T> matrices_of(const Array& array, Index batch, Index rows, Index columns) {
  T* values = strided_data<T>(array, {batch, rows, columns});
  const auto stride = [&](int axis) { return array.shape(axis) == 1 ? 1 : array.strides(axis) / Index{sizeof(T)}; };
  require(stride(1) == 1 || stride(2) == 1, "neither a matrix's rows nor its columns are contiguous");
  return {values, stride(0), stride(1), stride(2)};
}

inline void bind_batched_product(const Array& a, const Array& b, const Optional& addend, float scale,
                                 const Array& out) {
  with_type_of(a, [&](auto type) {
    using T = decltype(type);
    const Index batch = a.shape(0), rows = a.shape(1), depth = a.shape(2), columns = b.shape(2);
    require(a.size() > 0 && b.size() > 0, "a matrix is empty");
    const BatchedProduct<T> product{
        .a = matrices_of<const T>(a, batch, rows, depth),
        .b = matrices_of<const T>(b, batch, depth, columns),
        .addend = addend ? matrices_of<const T>(*addend, batch, rows, columns) : Matrices<const T>{nullptr, 0, 0, 1},
        .out = matrices_of<T>(out, batch, rows, columns),
        .batch = batch,
        .rows = rows,
        .depth = depth,
        .columns = columns,
        .scale = scale,
    };
    require(!product.addend.is_transposed() && !product.out.is_transposed(), "the addend or the output is transposed");
    const Unlocked unlocked;
    product.run();
  });
}

}  // namespace mi_fast::cpu
