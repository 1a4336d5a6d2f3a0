// The attention of kernels/attention.py, forward and backward.
//
// One head of one segment is worked on at a time, in blocks of queries whose scores stay in the cache. No scores are
// stored: the backward pass computes them again. All of a head's segments follow each other, and share its bias.
#pragma once

#include "threads.h"
#include "tiles.h"

namespace mi_fast::cpu {

constexpr Index FORWARD_BLOCK_QUERIES = 4 * TILE_ROWS;
constexpr Index BACKWARD_BLOCK_QUERIES = 16 * TILE_ROWS;  // They are the depth of two products, so more are better.

// [tokens, heads, width], of which only the last dimension is contiguous.
template <typename T>
struct Heads {
  T* values;
  Index tokens, token_stride, head_stride;

  T* at(Index token, Index head) const { return values + token * token_stride + head * head_stride; }
};

// One query's softmax, but for its division: leaves exp(score - largest) for the visible keys in `out`, then zeros up
// to `columns`, and returns 1 / their sum. `products` is overwritten. Both have room for whole registers.
template <typename T, typename Out>
float exponentiate(float* products, float scale, const T* bias, Index visible, Index columns, Out* out) {
  Floats largest = broadcast(-INFINITY);
  for_each_vector(visible, [&](Index at, auto count) {
    const Floats score = first_lanes(load(products + at) * scale + load(bias + at, count), count, -INFINITY);
    store(products + at, score);
    largest = maximum(largest, score);
  });
  const float shift = largest_of(largest);
  Floats total{};
  Index at = 0;
  for (; at < visible; at += LANES) {
    const Floats power = exp_of_negative(load(products + at) - shift);
    store(out + at, power);
    total += power;
  }
  for (; at < columns; at += LANES) store(out + at, Floats{});
  return visible ? 1 / sum_of(total) : 0;
}

template <typename T>
struct Attention {
  Heads<const T> q, k, v;
  Index heads, width;
  const T* bias;  // [heads, bias_height, bias_width]
  Index bias_height, bias_width;
  const int32_t* bias_rows;  // For each query. If null, a query's row is its segment's offset plus its position.
  const int32_t* query_starts;
  const int32_t* key_starts;
  const int32_t* offsets;  // Null stands for zeros.
  Index segments;
  float scale;
  bool causal;

  struct Segment {
    Index first_query, queries, first_key, keys, offset;
  };

  Segment segment(Index index) const {
    return {query_starts[index], query_starts[index + 1] - query_starts[index], key_starts[index],
            key_starts[index + 1] - key_starts[index], offsets ? offsets[index] : 0};
  }

  Index bias_row(const Segment& own, Index query) const {
    return bias_rows ? bias_rows[own.first_query + query] : own.offset + query;
  }

  void forward(Heads<T> out) const {
    const int threads = threads_for(work());
    const Index parts = parts_for(threads);
    in_parallel(heads * parts, threads, [&](int, Index first, Index end) {
      Forward pass(*this, FORWARD_BLOCK_QUERIES);
      for (Index task = first; task < end; ++task) {
        // A part is a range of the packed queries, so that one long segment can be shared too.
        const Index head = task / parts;
        const Index from = query_starts[segments] * (task % parts) / parts;
        const Index to = query_starts[segments] * (task % parts + 1) / parts;
        for (Index index = 0; index < segments; ++index) {
          const Segment own = segment(index);
          const Index first_query = std::max<Index>(from - own.first_query, 0);
          const Index end_query = std::min(to - own.first_query, own.queries);
          if (first_query < end_query) pass.run(own, head, first_query, end_query, out);
        }
      }
    });
    clear(out, query_starts[segments], out.tokens);
  }

  void backward(Heads<const T> upstream, Heads<T> dq, Heads<T> dk, Heads<T> dv, T* bias_gradient) const {
    const int threads = threads_for(work());
    // A part is every so many segments. It has a bias gradient of its own, so that no two threads add to one.
    const Index parts = std::min(parts_for(threads), segments);
    const Index bias_size = bias_height * bias_width;
    Buffer<float> bias_sums((parts > 1 ? heads * parts : threads) * bias_size);
    in_parallel(heads * parts, threads, [&](int share, Index first, Index end) {
      Backward pass(*this, upstream, dq, dk, dv);
      for (Index task = first; task < end; ++task) {
        const Index head = task / parts;
        float* own_sums = bias_sums.data() + (parts > 1 ? task : share) * bias_size;
        std::fill_n(own_sums, bias_size, 0.f);
        for (Index index = task % parts; index < segments; index += parts) pass.run(segment(index), head, own_sums);
        if (parts == 1) convert(own_sums, bias_gradient + head * bias_size, bias_size);
      }
    });
    if (parts > 1) sum_parts(bias_sums.data(), parts, threads, bias_gradient);
    clear(dq, query_starts[segments], dq.tokens);
    clear(dk, key_starts[segments], dk.tokens);
    clear(dv, key_starts[segments], dv.tokens);
  }

 private:
  Index work() const {
    Index scores = 0;
    for (Index index = 0; index < segments; ++index) scores += segment(index).queries * (segment(index).keys + LANES);
    return scores * heads * width / LANES;
  }

  // How many tasks each head is cut into, for the threads to be equally busy.
  Index parts_for(int threads) const { return heads % threads == 0 ? 1 : ceil_div(2 * threads, heads); }

  Index most_keys() const {
    Index most = 0;
    for (Index index = 0; index < segments; ++index) most = std::max(most, segment(index).keys);
    return most;
  }

  void clear(Heads<T> target, Index first, Index end) const {
    for (Index token = first; token < end; ++token)
      for (Index head = 0; head < heads; ++head) std::fill_n(target.at(token, head), width, T{});
  }

  void sum_parts(const float* sums, Index parts, int threads, T* bias_gradient) const {
    const Index size = bias_height * bias_width;
    in_parallel(heads, threads, [&](int, Index first, Index end) {
      for (Index head = first; head < end; ++head)
        for_each_vector(size, [&](Index at, auto count) {
          Floats total{};
          for (Index part = 0; part < parts; ++part) total += load(sums + (head * parts + part) * size + at, count);
          store(bias_gradient + head * size + at, total, count);
        });
    });
  }

  // What both passes do: the softmax of a block of queries.
  class Pass {
   public:
    Pass(const Attention& attention, Index block_queries)
        : op(attention),
          width_steps(words_for<T>(op.width)),
          padded_width(round_up(op.width, LANES)),
          most_keys(op.most_keys()),
          stride(round_up(most_keys, 2 * LANES) + LANES),
          queries(block_queries * width_steps),
          keys_by_column(Panels::size(width_steps, most_keys)),
          scores(block_queries * stride),
          weights(block_queries * stride),
          sums(block_queries * padded_width) {}

   protected:
    Panels by_column(const Buffer<Word>& buffer, Heads<const T> source, const Segment& own, Index head) const {
      const Panels panels{buffer.data(), width_steps};
      pack_transposed(source.at(own.first_key, head), source.token_stride, op.width, 0, own.keys, panels);
      return panels;
    }

    Panels by_row(const Buffer<Word>& buffer, Heads<const T> source, const Segment& own, Index head) const {
      const Panels panels{buffer.data(), words_for<T>(own.keys)};
      pack(source.at(own.first_key, head), source.token_stride, own.keys, op.width, panels);
      return panels;
    }

    Left copy_rows(const Buffer<Word>& buffer, Heads<const T> source, Index first, Index count, Index head) const {
      return copy_as_left(source.at(first, head), source.token_stride, count, op.width, buffer.data());
    }

    Index visible_keys(const Segment& own, Index query) const {
      return op.causal ? std::min(query + 1, own.keys) : own.keys;
    }

    const T* bias_of(const Segment& own, Index head, Index query) const {
      return op.bias + (head * op.bias_height + op.bias_row(own, query)) * op.bias_width + own.offset;
    }

    template <typename Value>
    Region rows_of(Heads<Value> source, Index first, Index count, Index head) const {
      return {source.at(first, head), count, source.token_stride, op.width};
    }

    Left as_left(const Buffer<T>& buffer) const {
      return {reinterpret_cast<const Word*>(buffer.data()), stride / PER_WORD<T>, 1};
    }

    template <typename Out>
    float weigh(float* products, const Segment& own, Index head, Index query, Index columns, Out* out) const {
      return exponentiate(products, op.scale, bias_of(own, head, query), visible_keys(own, query), columns, out);
    }

    const Attention op;
    const Index width_steps, padded_width, most_keys;
    const Index stride;  // Of a query's row of scores. An odd number of registers, so that rows share no cache sets.
    Buffer<Word> queries, keys_by_column;
    Buffer<float> scores;
    Buffer<T> weights;
    Buffer<float> sums;
  };

  class Forward : Pass {
   public:
    using Pass::Pass;

    void run(const Segment& own, Index head, Index first, Index end, Heads<T> out) {
      const Attention& op = this->op;
      const Index stride = this->stride;
      const Panels keys = this->by_column(this->keys_by_column, op.k, own, head);
      const Panels values = this->by_row(values_by_row, op.v, own, head);
      const bool is_last = own.first_key + own.keys == op.key_starts[op.segments];
      const Index next_key = is_last ? 0 : own.first_key + own.keys;
      const Index next_head = is_last ? head + 1 : head;
      for (Index query = first; query < end; query += FORWARD_BLOCK_QUERIES) {
        const Index rows = std::min(end - query, FORWARD_BLOCK_QUERIES);
        const Index columns = this->visible_keys(own, query + rows - 1);
        const Left queries = this->copy_rows(this->queries, op.q, own.first_query + query, rows, head);
        multiply<T>(queries, keys, rows, columns, this->width_steps, {this->scores.data(), stride, false},
                    Region(this->bias_of(own, head, query), rows, op.bias_width, columns));
        float factors[FORWARD_BLOCK_QUERIES];
        for (Index row = 0; row < rows; ++row) {
          T* weights = this->weights.data() + row * stride;
          factors[row] = this->weigh(this->scores.data() + row * stride, own, head, query + row, columns, weights);
        }
        const Sums sums{this->sums.data(), this->padded_width, false};
        multiply<T>(this->as_left(this->weights), values, rows, op.width, words_for<T>(columns), sums,
                    this->rows_of(out, own.first_query + query, rows, head),
                    this->rows_of(op.q, own.first_query + query + rows, rows, head),
                    this->rows_of(op.k, next_key + query, rows, next_head),
                    this->rows_of(op.v, next_key + query, rows, next_head));
        for (Index row = 0; row < rows; ++row)
          convert(sums.values + row * sums.row_stride, out.at(own.first_query + query + row, head), op.width,
                  factors[row]);
      }
    }

   private:
    Buffer<Word> values_by_row{Panels::size(words_for<T>(this->most_keys), this->op.width)};
  };

  class Backward : Pass {
   public:
    Backward(const Attention& attention, Heads<const T> upstream, Heads<T> dq, Heads<T> dk, Heads<T> dv)
        : Pass(attention, BLOCK), upstream(upstream), dq(dq), dk(dk), dv(dv) {}

    void run(const Segment& own, Index head, float* bias_sums) {
      const Attention& op = this->op;
      const Index stride = this->stride, padded_width = this->padded_width;
      const Panels keys = this->by_column(this->keys_by_column, op.k, own, head);
      const Panels values = this->by_column(values_by_column, op.v, own, head);
      const Panels key_rows = this->by_row(keys_by_row, op.k, own, head);
      std::fill_n(key_sums.data(), own.keys * padded_width, 0.f);
      std::fill_n(value_sums.data(), own.keys * padded_width, 0.f);
      for (Index query = 0; query < own.queries; query += BLOCK) {
        const Index first = own.first_query + query;
        const Index rows = std::min(own.queries - query, BLOCK);
        const Index columns = this->visible_keys(own, query + rows - 1);
        const Left queries = this->copy_rows(this->queries, op.q, first, rows, head);
        const Left upstreams = this->copy_rows(upstream_rows, upstream, first, rows, head);
        multiply<T>(queries, keys, rows, columns, this->width_steps, {this->scores.data(), stride, false},
                    Region(this->bias_of(own, head, query), rows, op.bias_width, columns));
        multiply<T>(upstreams, values, rows, columns, this->width_steps, {weight_gradients.data(), stride, false},
                    this->rows_of(dq, first, rows, head), this->rows_of(dk, own.first_key + query, rows, head),
                    this->rows_of(dv, own.first_key + query, rows, head));
        for (Index row = 0; row < rows; ++row) softmax_backward(own, head, query + row, row, columns, bias_sums);

        const Sums sums{this->sums.data(), padded_width, false};
        multiply<T>(this->as_left(score_gradients), key_rows, rows, op.width, words_for<T>(columns), sums,
                    this->rows_of(op.q, first + rows, rows, head), this->rows_of(upstream, first + rows, rows, head),
                    this->rows_of(op.k, own.first_key + own.keys + query, rows, head),
                    this->rows_of(op.v, own.first_key + own.keys + query, rows, head));
        for (Index row = 0; row < rows; ++row)
          convert(sums.values + row * padded_width, dq.at(first + row, head), op.width, op.scale);
        add_over_queries(score_gradients, op.q.at(first, head), op.q.token_stride, rows, columns, key_sums);
        add_over_queries(this->weights, upstream.at(first, head), upstream.token_stride, rows, columns, value_sums);
      }
      for (Index key = 0; key < own.keys; ++key) {
        convert(key_sums.data() + key * padded_width, dk.at(own.first_key + key, head), op.width, op.scale);
        convert(value_sums.data() + key * padded_width, dv.at(own.first_key + key, head), op.width);
      }
    }

   private:
    static constexpr Index BLOCK = BACKWARD_BLOCK_QUERIES;

    // Fills row `row` of `weights` and `score_gradients`, and adds the latter to the bias's gradient.
    void softmax_backward(const Segment& own, Index head, Index query, Index row, Index columns, float* bias_sums) {
      const Index start = row * this->stride;
      float* powers = this->scores.data() + start;
      const float* gradients = weight_gradients.data() + start;
      const float factor = this->weigh(powers, own, head, query, columns, powers);
      Floats expected{};
      for (Index at = 0; at < columns; at += LANES) expected += load(powers + at) * load(gradients + at);
      const float mean_gradient = sum_of(expected) * factor;
      T* weights = this->weights.data() + start;
      T* results = score_gradients.data() + start;
      float* own_sums = bias_sums + this->op.bias_row(own, query) * this->op.bias_width + own.offset;
      for_each_vector(columns, [&](Index at, auto count) {
        const Floats weight = load(powers + at) * factor;
        const Floats result = weight * (load(gradients + at) - mean_gradient);
        store(weights + at, weight);
        store(results + at, result);
        add_to(own_sums + at, result, count);
      });
    }

    // sums[key] += the sum over the block's queries of factors[query, key] * vectors[query].
    void add_over_queries(const Buffer<T>& factors, const T* vectors, Index vector_stride, Index rows, Index keys,
                          const Buffer<float>& sums) {
      const Index stride = this->stride, steps = words_for<T>(rows);
      const Left left = pack_as_left(factors.data(), stride, rows, keys, packed_factors.data(), stride);
      const Panels right{packed_vectors.data(), steps};
      pack(vectors, vector_stride, rows, this->op.width, right);
      multiply<T>(left, right, keys, this->op.width, steps, {sums.data(), this->padded_width, true});
    }

    const Heads<const T> upstream;
    const Heads<T> dq, dk, dv;
    Buffer<Word> upstream_rows{BLOCK * this->width_steps};
    Buffer<Word> values_by_column{Panels::size(this->width_steps, this->most_keys)};
    Buffer<Word> keys_by_row{Panels::size(words_for<T>(this->most_keys), this->op.width)};
    Buffer<Word> packed_factors{words_for<T>(BLOCK) * this->stride};
    Buffer<Word> packed_vectors{Panels::size(words_for<T>(BLOCK), this->op.width)};
    Buffer<float> weight_gradients{BLOCK * this->stride};
    Buffer<T> score_gradients{BLOCK * this->stride};
    Buffer<float> key_sums{this->most_keys * this->padded_width};
    Buffer<float> value_sums{this->most_keys * this->padded_width};
  };
};

}  // namespace mi_fast::cpu
