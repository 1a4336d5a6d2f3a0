// The CPU's ops. Each binding checks its arrays, releases the GIL and calls the op, which writes into given outputs.
// The launchers in kernels/*_native.py give the shapes.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "adamw.h"
#include "arrays.h"
#include "attention.h"
#include "batched_product.h"
#include "norms.h"
#include "product.h"
#include "product_gradients.h"
#include "tree_attention.h"

namespace mi_fast::cpu {
namespace {

using Unlocked = py::gil_scoped_release;
using Pair = std::pair<Array, Array>;

Index packed_size(Index outputs, Index depth, Index value_bytes) {
  return Panels::size(ceil_div(depth * value_bytes, sizeof(Word)), outputs);
}

template <typename Weight>
Word* packed_data(const Array& packed, Index outputs, Index depth) {
  return reinterpret_cast<Word*>(data<int32_t>(packed, {packed_size(outputs, depth, sizeof(Weight))}));
}

void bind_pack_weights(const Array& weights, const Array& packed) {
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

void bind_pack_weights_backward(const Array& weights, const Array& packed) {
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

void bind_product(const Array& input, Index side, Index stride, const Array& packed,
                  const std::optional<Pair>& int8_steps_and_sums, const Optional& bias, const Optional& residual,
                  bool relu, const Array& out) {
  const auto run = [&](auto input_type, auto weight_type, auto out_type) {
    using T = decltype(input_type);
    using Weight = decltype(weight_type);
    using Out = decltype(out_type);
    const Patches<T> patches = patches_of<T>(input, side, stride);
    const Index outputs = out.shape(1);
    const Product<T, Weight, Out> product{
        .input = patches,
        .weights = {packed_data<Weight>(packed, outputs, patches.depth()), words_for<Weight>(patches.depth())},
        .outputs = outputs,
        .weight_steps = int8_steps_and_sums ? data<const float>(int8_steps_and_sums->first, {outputs}) : nullptr,
        .weight_sums = int8_steps_and_sums ? data<const float>(int8_steps_and_sums->second, {outputs}) : nullptr,
        .bias = data<const T>(bias, {outputs}),
        .residual = data<const Out>(residual, {patches.rows(), outputs}),
        .relu = relu,
        .out = data<Out>(out, {patches.rows(), outputs}),
    };
    const Unlocked unlocked;
    product.run();
  };
  with_type_of(input, [&](auto type) {
    const auto with_weights = [&](auto weight) { holds<float>(out) ? run(type, weight, float{}) : run(type, weight, type); };
    int8_steps_and_sums ? with_weights(int8_t{}) : with_weights(type);
  });
}

void bind_weight_gradient(const Array& input, Index side, Index stride, const Array& upstream, const Array& out) {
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

void bind_bias_gradient(const Array& upstream, const std::optional<Pair>& relu_output_and_passed, const Array& out) {
  with_type_of(upstream, [&](auto type) {
    using T = decltype(type);
    const Index rows = upstream.shape(0), width = upstream.shape(1);
    const T* source = data<const T>(upstream, {rows, width});
    const T* relu_output = relu_output_and_passed ? data<const T>(relu_output_and_passed->first, {rows, width}) : nullptr;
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

void bind_batched_product(const Array& a, const Array& b, const Optional& addend, float scale, const Array& out) {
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

void bind_gelu_norm(const Array& x, const Array& x_bias, const Pair& norm, float epsilon, const Array& out) {
  with_type_of(x, [&](auto type) {
    using T = decltype(type);
    const auto op = gelu_norm_of<T>(x, x_bias, norm, epsilon);
    T* target = data<T>(out, {op.rows, op.width});
    const Unlocked unlocked;
    op.forward(target);
  });
}

void bind_gelu_norm_backward(const Array& x, const Array& x_bias, const Pair& norm, float epsilon,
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

void bind_residual_norm(const Array& branch, const std::optional<Pair>& inner, const Pair& outer, float epsilon,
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

void bind_residual_norm_backward(const Array& branch, const std::optional<Pair>& inner, const Pair& outer,
                                 float epsilon, double dropout, uint64_t seed, const Array& stream,
                                 const Optional& dstream, const Array& dnormed, const Array& dbranch,
                                 const Optional& dresidual, const std::optional<Pair>& dinner, const Pair& douter) {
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

template <typename T>
Heads<T> heads_of(const Array& array, Index tokens, Index heads, Index width) {
  T* values = strided_data<T>(array, {tokens, heads, width});
  const Index size = sizeof(T);
  require(width < 2 || tokens == 0 || array.strides(2) == size, "a head's values are not contiguous");
  return {values, tokens, array.strides(0) / size, array.strides(1) / size};
}

// The arguments that both passes of attention take.
struct AttentionInputs {
  Array q, k, v, bias;
  Optional bias_rows;
  Array query_starts, key_starts;
  Optional offsets;
  float scale;
  bool causal;

  template <typename T>
  Attention<T> checked() const {
    const Index heads = q.shape(1), width = q.shape(2), segments = query_starts.size() - 1;
    require(segments > 0 && heads > 0 && width > 0, "attention needs a segment, a head and a width");
    const Attention<T> op{
        .q = heads_of<const T>(q, q.shape(0), heads, width),
        .k = heads_of<const T>(k, k.shape(0), heads, width),
        .v = heads_of<const T>(v, k.shape(0), heads, width),
        .heads = heads,
        .width = width,
        .bias = data<const T>(bias, {heads, bias.shape(1), bias.shape(2)}),
        .bias_height = bias.shape(1),
        .bias_width = bias.shape(2),
        .bias_rows = data<const int32_t>(bias_rows, {q.shape(0)}),
        .query_starts = data<const int32_t>(query_starts, {segments + 1}),
        .key_starts = data<const int32_t>(key_starts, {segments + 1}),
        .offsets = data<const int32_t>(offsets, {segments}),
        .segments = segments,
        .scale = scale,
        .causal = causal,
    };
    require(op.query_starts[0] == 0 && op.key_starts[0] == 0, "the first segment does not start at 0");
    for (Index index = 0; index < segments; ++index) {
      const auto own = op.segment(index);
      require(own.queries >= 0 && own.first_query + own.queries <= op.q.tokens, "a segment lies outside the queries");
      require(own.keys >= 0 && own.first_key + own.keys <= op.k.tokens, "a segment lies outside the keys");
      require(!own.keys || (own.offset >= 0 && own.offset + own.keys <= op.bias_width), "keys lie outside the bias");
      for (Index query = 0; query < own.queries; ++query)
        require(op.bias_row(own, query) >= 0 && op.bias_row(own, query) < op.bias_height,
                "a query lies outside the bias");
    }
    return op;
  }

  void forward(const Array& out) const {
    with_type_of(q, [&](auto type) {
      using T = decltype(type);
      const auto op = checked<T>();
      const auto target = heads_of<T>(out, op.q.tokens, op.heads, op.width);
      const Unlocked unlocked;
      op.forward(target);
    });
  }

  void backward(const Array& upstream, const Array& dq, const Array& dk, const Array& dv, const Array& dbias) const {
    with_type_of(q, [&](auto type) {
      using T = decltype(type);
      const auto op = checked<T>();
      const auto source = heads_of<const T>(upstream, op.q.tokens, op.heads, op.width);
      const auto q_gradient = heads_of<T>(dq, op.q.tokens, op.heads, op.width);
      const auto k_gradient = heads_of<T>(dk, op.k.tokens, op.heads, op.width);
      const auto v_gradient = heads_of<T>(dv, op.k.tokens, op.heads, op.width);
      T* bias_gradient = data<T>(dbias, {op.heads, op.bias_height, op.bias_width});
      const Unlocked unlocked;
      op.backward(source, q_gradient, k_gradient, v_gradient, bias_gradient);
    });
  }
};

void bind_tree_attention(const Array& q, const Array& k, const Array& v, const Array& paths, const Array& bias,
                         float scale, const Array& out) {
  with_type_of(q, [&](auto type) {
    using T = decltype(type);
    const Index nodes = q.shape(0), heads = q.shape(1), width = q.shape(2);
    const Index pool_rows = k.shape(0), depth = paths.shape(1), side = bias.shape(1);
    const TreeAttention<T> op{
        .q = heads_of<const T>(q, nodes, heads, width),
        .k = heads_of<const T>(k, pool_rows, heads, width),
        .v = heads_of<const T>(v, pool_rows, heads, width),
        .heads = heads,
        .width = width,
        .paths = data<const int32_t>(paths, {nodes, depth}),
        .depth = depth,
        .bias = data<const T>(bias, {heads, side, side}),
        .side = side,
        .scale = scale,
    };
    require(depth <= side, "a path is longer than the bias");
    require(std::all_of(op.paths, op.paths + nodes * depth, [&](int32_t row) { return row < pool_rows; }),
            "a path leads outside the pool");
    const auto target = heads_of<T>(out, nodes, heads, width);
    const Unlocked unlocked;
    op.run(target);
  });
}

double bind_squared_norm(const Array& values) {
  return with_type_of(values, [&](auto type) {
    const Index size = values.size();
    const auto* source = data<const decltype(type)>(values, {size});
    const Unlocked unlocked;
    return squared_norm(source, size);
  });
}

void bind_adamw_update(const Array& master, const Array& exp_avg, const Array& exp_avg_sq, const Array& gradient,
                       const Optional& weights, double step, float divisor, double lr, double beta1, double beta2,
                       double eps, double weight_decay) {
  with_type_of(gradient, [&](auto type) {
    using T = decltype(type);
    const Index size = master.size();
    float* masters = data<float>(master, {size});
    float* means = data<float>(exp_avg, {size});
    float* mean_squares = data<float>(exp_avg_sq, {size});
    const T* gradients = data<const T>(gradient, {size});
    T* rounded = data<T>(weights, {size});
    const Unlocked unlocked;
    const AdamW adamw{.lr = lr, .beta1 = beta1, .beta2 = beta2, .eps = eps, .weight_decay = weight_decay};
    adamw.update(masters, means, mean_squares, gradients, rounded, size, step, divisor);
  });
}

}  // namespace

PYBIND11_MODULE(MODULE_NAME, module) {
  module.attr("on_intel") = __builtin_cpu_is("intel") != 0;
  module.def("packed_size", &packed_size);
  module.def("pack_weights", &bind_pack_weights);
  module.def("pack_weights_backward", &bind_pack_weights_backward);
  module.def("product", &bind_product);
  module.def("weight_gradient", &bind_weight_gradient);
  module.def("bias_gradient", &bind_bias_gradient);
  module.def("batched_product", &bind_batched_product);
  module.def("tree_attention", &bind_tree_attention);
  module.def("gelu_norm", &bind_gelu_norm);
  module.def("gelu_norm_backward", &bind_gelu_norm_backward);
  module.def("residual_norm", &bind_residual_norm);
  module.def("residual_norm_backward", &bind_residual_norm_backward);
  module.def("squared_norm", &bind_squared_norm);
  module.def("adamw_update", &bind_adamw_update);
  py::class_<AttentionInputs>(module, "Attention", py::module_local())
      .def(py::init<Array, Array, Array, Array, Optional, Array, Array, Optional, float, bool>())
      .def("forward", &AttentionInputs::forward)
      .def("backward", &AttentionInputs::backward);
}

}  // namespace mi_fast::cpu
