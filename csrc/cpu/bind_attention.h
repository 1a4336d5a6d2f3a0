// The bindings of attention. They also check the indices that the ops follow.
#pragma once

#include "arrays.h"
#include "attention.h"
#include "tree_attention.h"

namespace mi_fast::cpu {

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

inline void bind_tree_attention(const Array& q, const Array& k, const Array& v, const Array& paths, const Array& bias,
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

}  // namespace mi_fast::cpu
