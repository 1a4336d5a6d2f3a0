// The gradients of a product's weights and bias, which are sums over all rows.
#pragma once

#include <numeric>

#include "patches.h"
#include "threads.h"
#include "tiles.h"

namespace mi_fast::cpu {

// A block of the result and a chunk of both operands share the second-level cache.
constexpr Index GRADIENT_BLOCK_OUTPUTS = 64 * TILE_ROWS;
constexpr Index GRADIENT_BLOCK_COLUMNS = 256;
constexpr Index GRADIENT_CHUNK_STEPS = 96;

// out[output, column] = sum over rows of upstream[row, output] * input[row, column].
template <typename T>
struct WeightGradient {
  Patches<T> input;
  const T* upstream;
  Index outputs;
  T* out;

  struct Range {
    Index first, end;
    Index size() const { return end - first; }
  };

  // The `index`th of `parts` even parts of `size`, cut at multiples of `step`.
  static Range part(Index size, Index parts, Index index, Index step) {
    const Index steps = ceil_div(size, step);
    return {std::min(steps * index / parts * step, size), std::min(steps * (index + 1) / parts * step, size)};
  }

  void run() const {
    const Index rows = input.rows(), depth = input.depth();
    const Index output_blocks = ceil_div(outputs, GRADIENT_BLOCK_OUTPUTS);
    const Index column_blocks = ceil_div(depth, GRADIENT_BLOCK_COLUMNS);
    const Index blocks = output_blocks * column_blocks;
    const int threads = threads_for(rows * outputs * depth / LANES);
    // With too few blocks to keep the threads equally busy, the rows are split too, and the slices summed.
    const bool is_balanced = blocks % threads == 0 || blocks >= 8 * threads;
    const Index slices = is_balanced ? 1 : threads / std::gcd<Index>(blocks, threads);
    Buffer<float> partial(slices > 1 ? slices * outputs * depth : 0);

    Tasks tasks(slices * blocks, threads);
    tasks.start([&](int thread) {
      Workspace space(depth);
      tasks.each(thread, [&](Index task) {
        const Index slice = task / blocks;
        const Range own_outputs = part(outputs, output_blocks, task % blocks / column_blocks, LANES);
        const Range columns = part(depth, column_blocks, task % column_blocks, TILE_COLUMNS);
        sum_block(part(rows, slices, slice, PER_WORD<T>), own_outputs, columns, space);
        for (Index output = own_outputs.first; output < own_outputs.end; ++output) {
          const float* sums = space.sums.data() + (output - own_outputs.first) * SUMS_STRIDE;
          const Index place = output * depth + columns.first;
          if (slices == 1) {
            convert(sums, out + place, columns.size());
          } else {
            std::copy_n(sums, columns.size(), partial.data() + slice * outputs * depth + place);
          }
        }
      });
    });
    if (slices > 1) sum_slices(partial.data(), slices, threads);
  }

 private:
  // One register more than a block's width, so that its rows do not share cache sets.
  static constexpr Index LEFT_STRIDE = GRADIENT_BLOCK_OUTPUTS + LANES;
  static constexpr Index SUMS_STRIDE = GRADIENT_BLOCK_COLUMNS + LANES;

  struct Workspace {
    explicit Workspace(Index depth) : windows(PER_WORD<T> * depth) {}

    Buffer<T> windows;
    Buffer<Word> left{GRADIENT_CHUNK_STEPS * LEFT_STRIDE};
    Buffer<Word> right{Panels::size(GRADIENT_CHUNK_STEPS, GRADIENT_BLOCK_COLUMNS)};
    Buffer<float> sums{GRADIENT_BLOCK_OUTPUTS * SUMS_STRIDE};
  };

  void sum_block(Range rows, Range own_outputs, Range columns, Workspace& space) const {
    constexpr Index CHUNK_ROWS = GRADIENT_CHUNK_STEPS * PER_WORD<T>;
    const Index depth = input.depth();
    const Panels right{space.right.data(), GRADIENT_CHUNK_STEPS};
    if (rows.size() == 0) space.sums.clear();
    for (Index first = rows.first; first < rows.end; first += CHUNK_ROWS) {
      const Index count = std::min(rows.end - first, CHUNK_ROWS);
      const T* own_upstream = upstream + first * outputs + own_outputs.first;
      const Left left = pack_as_left(own_upstream, outputs, count, own_outputs.size(), space.left.data(), LEFT_STRIDE);
      const auto input_row = [&](Index row) {
        T* window = space.windows.data() + row % PER_WORD<T> * depth;
        return input.row(first + row, columns.first, columns.end, window) + columns.first;
      };
      const Index steps = words_for<T>(count);
      for (Index step = 0; step < steps; ++step)
        pack_step<T>(input_row, step, count, columns.size(), [&](Index at) { return right.at(step, at); });
      const Sums sums{space.sums.data(), SUMS_STRIDE, first > rows.first};
      const Index next_count = std::min(rows.end - first - count, CHUNK_ROWS);
      if (next_count > 0) {
        const Region next_upstream(own_upstream + count * outputs, next_count, outputs, own_outputs.size());
        const Region next_input = input.region(first + count, next_count, columns.first, columns.end);
        multiply<T>(left, right, own_outputs.size(), columns.size(), steps, sums, next_upstream, next_input);
      } else {
        const T* corner = out + own_outputs.first * depth + columns.first;
        const Region results(corner, own_outputs.size(), depth, columns.size());
        multiply<T>(left, right, own_outputs.size(), columns.size(), steps, sums, results);
      }
    }
  }

  void sum_slices(const float* partial, Index slices, int threads) const {
    const Index size = outputs * input.depth();
    in_parallel(size, threads, [&](int, Index first, Index end) {
      for_each_vector(end - first, [&](Index at, auto count) {
        Floats total{};
        for (Index slice = 0; slice < slices; ++slice) total += load(partial + slice * size + first + at, count);
        store(out + first + at, total, count);
      });
    });
  }
};

// Sums the rows of `upstream` into `bias_gradient`. With `relu_output`, the gradient passes the ReLU first, and is
// also written to `passed`.
template <typename T>
void bias_gradient(const T* upstream, const T* relu_output, Index rows, Index width, T* passed, T* bias_gradient) {
  const int threads = threads_for(rows * width / LANES);
  ColumnSums sums(threads, width);
  in_parallel(rows, threads, [&](int share, Index first, Index end) {
    float* own = sums.of(share);
    for (Index row = first; row < end; ++row)
      for_each_vector(width, [=](Index at, auto count) {
        const Index place = row * width + at;
        Floats values = load(upstream + place, count);
        if (relu_output) {
          values = load(relu_output + place, count) <= 0 ? Floats{} : values;
          store(passed + place, values, count);
        }
        add_to(own + at, values);
      });
  });
  sums.write_to(bias_gradient);
}

}  // namespace mi_fast::cpu
