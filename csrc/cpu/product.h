// out = relu(patches x weights + bias + residual): linear layers, convolutions, and the gradients of their inputs.
//
// An output's sum does not depend on the other rows or on the number of threads.
#pragma once

#include "patches.h"
#include "threads.h"
#include "tiles.h"

namespace mi_fast::cpu {

// A block of input rows stays in the second-level cache while all of the weights pass by, a chunk at a time.
constexpr Index ROW_BLOCK_BYTES = 384 << 10;
constexpr Index LEAST_BLOCK_ROWS = 8 * TILE_ROWS;
constexpr Index MOST_BLOCK_ROWS = 40 * TILE_ROWS;
constexpr Index CHUNK_STEPS = 384;
constexpr Index PANELS_BEFORE_NEXT_ROWS = 4;  // Fetched any earlier, the next block would only crowd the cache.
constexpr Index TASKS_PER_THREAD = 24;
constexpr float INT8_INPUT_LEVELS = 255;

// weights: [outputs, depth].
template <typename T>
void pack_weights(const T* weights, Index outputs, Index depth, Word* packed) {
  const Panels panels{packed, words_for<T>(depth)};
  in_parallel(ceil_div(outputs, LANES), threads_for(outputs * depth / LANES), [&](int, Index first, Index end) {
    pack_transposed(weights, depth, depth, first * LANES, std::min(end * LANES, outputs), panels);
  });
}

// For the gradient of the input, which is a convolution with the window mirrored. weights: [outputs, taps, inputs].
template <typename T>
void pack_weights_backward(const T* weights, Index outputs, Index taps, Index inputs, Word* packed) {
  const Index depth = taps * outputs;
  const Panels panels{packed, words_for<T>(depth)};
  const auto row_at = [&](Index index) {
    const Index mirrored_tap = taps - 1 - index / outputs;
    return weights + (index % outputs * taps + mirrored_tap) * inputs;
  };
  in_parallel(panels.depth, threads_for(depth * inputs / LANES), [&](int, Index first, Index end) {
    for (Index step = first; step < end; ++step)
      pack_step<T>(row_at, step, depth, inputs, [&](Index column) { return panels.at(step, column); });
  });
}

// A row's values are close to `lowest + step * byte`.
struct RowRange {
  float lowest, step;
};

template <typename T>
RowRange quantize_row(const T* row, Index size, uint8_t* bytes) {
  Floats lowest = broadcast(INFINITY), highest = broadcast(-INFINITY);
  Floats not_finite{};  // Stays 0 unless a value is NaN or infinite, which the bytes could not show.
  for_each_vector(size, [&](Index at, auto count) {
    const Floats values = load(row + at, count);
    lowest = minimum(lowest, first_lanes(values, count, INFINITY));
    highest = maximum(highest, first_lanes(values, count, -INFINITY));
    not_finite = (Floats)((Words)not_finite | (Words)(values - values));
  });
  const float low = smallest_of(lowest);
  const float span = largest_of(highest) - low + sum_of(not_finite);
  const float levels_per_unit = span > 0 ? INT8_INPUT_LEVELS / span : 0;
  for_each_vector(size, [&](Index at, auto count) {
    store(bytes + at, nearest_integers((load(row + at, count) - low) * levels_per_unit), count);
  });
  return {low, span / INT8_INPUT_LEVELS};
}

// T is the input's type, Weight is T or int8_t, and Out is T or float. Pointers that do not apply are null.
template <typename T, typename Weight, typename Out>
struct Product {
  static constexpr bool IS_INT8 = std::is_same_v<Weight, int8_t>;

  Patches<T> input;
  Panels weights;
  Index outputs;
  const float* weight_steps;  // With int8: what 1 stands for in each output's weights,
  const float* weight_sums;   // and the sum of those weights.
  const T* bias;
  const Out* residual;
  bool relu;
  Out* out;

  void run() const {
    const Index rows = input.rows();
    if (rows == 0) return;
    const Index fitting = std::clamp(ROW_BLOCK_BYTES / (4 * weights.depth), LEAST_BLOCK_ROWS, MOST_BLOCK_ROWS);
    const int threads = threads_for(std::max<Index>(rows, TILE_ROWS) * weights.depth * outputs / LANES);
    Index blocks = ceil_div(rows, fitting);
    if (rows >= threads * LEAST_BLOCK_ROWS) blocks = round_up(blocks, threads);
    const Index tiles = ceil_div(rows, TILE_ROWS);
    const Index panels = ceil_div(outputs, TILE_COLUMNS);
    const auto first_row_of = [&](Index block) { return std::min(tiles * block / blocks * TILE_ROWS, rows); };

    // A task is a block of rows times a few panels: enough of them to share out, and each worth handing out.
    const Index groups = std::min(ceil_div(TASKS_PER_THREAD * threads, blocks), panels);
    Tasks tasks(blocks * groups, threads);
    tasks.start([&](int thread) {
      Block block(*this, ceil_div(tiles, blocks) * TILE_ROWS);
      tasks.each(thread, [&](Index task) {
        const Index group = task % groups;
        block.load_rows(first_row_of(task / groups), first_row_of(task / groups + 1));
        for (Index panel = panels * group / groups; panel < panels * (group + 1) / groups; ++panel)
          block.multiply_panel(panel * TILE_COLUMNS);
      });
    });
  }

  // One thread's rows of the input.
  class Block {
   public:
    Block(const Product& product, Index most_rows)
        : product_(product),
          in_place_(!IS_INT8 && product.input.is_plain_matrix() && product.input.depth() % PER_WORD<T> == 0),
          copies_(in_place_ ? 0 : most_rows * product.weights.depth),
          window_(product.input.depth()),
          ranges_(most_rows),
          sums_(most_rows * TILE_COLUMNS) {}

    void load_rows(Index first, Index end) {
      const Patches<T>& input = product_.input;
      const Index depth = input.depth(), steps = product_.weights.depth;
      if (first == first_row_ && end - first == rows_) return;
      first_row_ = first;
      rows_ = end - first;
      next_rows_ = input.region(end, rows_, 0, depth);
      left_ = {in_place_ ? reinterpret_cast<const Word*>(input.pixels + first * depth) : copies_.data(), steps, 1};
      if (in_place_) return;
      for (Index row = 0; row < rows_; ++row) {
        Word* words = copies_.data() + row * steps;
        write(words + steps - 1, Word{});  // The row may end inside its last word.
        if constexpr (IS_INT8) {
          const T* values = input.row(first + row, 0, depth, window_.data());
          ranges_.data()[row] = quantize_row(values, depth, reinterpret_cast<uint8_t*>(words));
        } else {
          T* target = reinterpret_cast<T*>(words);
          const T* values = input.row(first + row, 0, depth, target);
          if (values != target) std::copy_n(values, depth, target);
        }
      }
    }

    void multiply_panel(Index column) {
      const Panels& weights = product_.weights;
      const Index columns = std::min<Index>(product_.outputs - column, TILE_COLUMNS);
      const Index panels_left = ceil_div(product_.outputs - column, TILE_COLUMNS);
      const Index tiles = ceil_div(rows_, TILE_ROWS);
      // The tiles of one chunk fetch the next chunk between them.
      const Index run_stride = std::min<Index>(ceil_div(TILE_COLUMNS * sizeof(Word), tiles), CACHE_LINE);
      const Index chunk = ceil_div(weights.depth, ceil_div(weights.depth, CHUNK_STEPS));
      for (Index step = 0; step < weights.depth; step += chunk) {
        const Index steps = std::min(weights.depth - step, chunk);
        const bool is_last = step + steps == weights.depth;
        const Right right = weights.right(column, step);
        const bool wraps = is_last && panels_left == 1;
        const Word* next_weights = wraps ? weights.words : right.words + steps * TILE_COLUMNS;
        for (Index tile = 0; tile < tiles; ++tile) {
          const Index row = tile * TILE_ROWS;
          const Index rows = std::min<Index>(rows_ - row, TILE_ROWS);
          Upcoming upcoming;
          if (is_last && tile + 1 < tiles) take_outputs(upcoming, row + TILE_ROWS, column);
          if (is_last && tile + 1 == tiles) take_outputs(upcoming, wraps ? rows_ : 0, wraps ? 0 : column + columns);
          upcoming.run_stride = run_stride;
          upcoming.run = reinterpret_cast<const char*>(next_weights) + tile * steps * run_stride;
          if (panels_left <= PANELS_BEFORE_NEXT_ROWS) upcoming.take(next_rows_, panels_left * tiles - tile);
          const Sums sums{sums_.data() + (chunk == weights.depth ? 0 : row * TILE_COLUMNS), TILE_COLUMNS, step > 0};
          multiply_tile<Weight>(left_.from(row, step), right, rows, columns, steps, sums, upcoming);
          if (is_last && rows == TILE_ROWS) finish(sums.values, row, Constant<TILE_ROWS>{}, column, columns);
          if (is_last && rows < TILE_ROWS) finish(sums.values, row, rows, column, columns);
        }
      }
    }

   private:
    Index place(Index row, Index column) const { return (first_row_ + row) * product_.outputs + column; }

    void take_outputs(Upcoming& upcoming, Index row, Index column) const {
      const Index corner = place(row, column);
      if (product_.residual) upcoming.take_tile<TILE_ROWS, TILE_COLUMNS>(product_.residual + corner, product_.outputs);
      upcoming.take_tile<TILE_ROWS, TILE_COLUMNS>(product_.out + corner, product_.outputs);
    }

    void finish(const float* sums, Index first, auto rows, Index column, Index columns) const {
      // Copies, which the compiler need not read again after every store.
      const Index outputs = product_.outputs;
      const T* biases = product_.bias;
      const Out* residual = product_.residual ? product_.residual + place(first, column) : nullptr;
      Out* out = product_.out + place(first, column);
      const Floats floor = broadcast(product_.relu ? 0 : -INFINITY);
      const RowRange* ranges = ranges_.data() + first;
      for_each_vector(columns, [&](Index at, auto count) __attribute__((always_inline)) {
        const Floats bias = biases ? load(biases + column + at, count) : Floats{};
        const Floats weight_steps = IS_INT8 ? load(product_.weight_steps + column + at, count) : Floats{};
        const Floats weight_sums = IS_INT8 ? load(product_.weight_sums + column + at, count) : Floats{};
        const Index row_count = rows;
#pragma GCC unroll 6
        for (Index row = 0; row < row_count; ++row) {
          Floats values = load(sums + row * TILE_COLUMNS + at);
          if constexpr (IS_INT8) {
            const Floats shift = weight_sums * ranges[row].lowest + bias;
            values = to_floats((Ints)values) * weight_steps * ranges[row].step + shift;
          } else {
            values += bias;
          }
          if (residual) values += load(residual + row * outputs + at, count);
          store(out + row * outputs + at, maximum(floor, values), count);  // In this order, NaN stays NaN.
        }
      });
    }

    const Product& product_;
    const bool in_place_;
    Buffer<Word> copies_;
    Buffer<T> window_;
    Buffer<RowRange> ranges_;
    Buffer<float> sums_;
    Left left_{};
    Region next_rows_;
    Index first_row_ = 0, rows_ = 0;
  };
};

}  // namespace mi_fast::cpu
