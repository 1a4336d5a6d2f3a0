// out = scale * a x b + addend for a batch of small matrices, each of which may be stored transposed.
#pragma once

#include "threads.h"
#include "tiles.h"

namespace mi_fast::cpu {

// [batch, rows, columns]. Either the rows or the columns are contiguous.
template <typename T>
struct Matrices {
  T* values;
  Index batch_stride, row_stride, column_stride;

  T* at(Index matrix, Index row, Index column) const {
    return values + matrix * batch_stride + row * row_stride + column * column_stride;
  }
  bool is_transposed() const { return column_stride != 1; }
};

template <typename T>
struct BatchedProduct {
  Matrices<const T> a, b;
  Matrices<const T> addend;  // Its values may be null.
  Matrices<T> out;
  Index batch, rows, depth, columns;
  float scale;

  void run() const {
    const Index steps = words_for<T>(depth);
    const Index panels = ceil_div(columns, TILE_COLUMNS);
    const int threads = threads_for(batch * std::max<Index>(rows, TILE_ROWS) * steps * columns / LANES);
    in_parallel(batch * panels, threads, [&](int, Index first, Index end) {
      const Buffer<Word> left_words(round_up(rows, LANES) * steps);
      const Buffer<Word> right_words(Panels::size(steps, TILE_COLUMNS));
      const Buffer<float> sums(rows * TILE_COLUMNS);
      const Panels right{right_words.data(), steps};
      Left left{};
      for (Index task = first; task < end; ++task) {
        const Index matrix = task / panels;
        const Index column = task % panels * TILE_COLUMNS;
        const Index width = std::min<Index>(columns - column, TILE_COLUMNS);
        if (task == first || column == 0) left = pack_left(matrix, left_words.data());
        if (b.is_transposed()) {
          pack_transposed(b.at(matrix, 0, column), b.column_stride, depth, 0, width, right);
        } else {
          pack(b.at(matrix, 0, column), b.row_stride, depth, width, right);
        }
        multiply<T>(left, right, rows, width, steps, {sums.data(), TILE_COLUMNS, false});
        finish(sums.data(), matrix, column, width);
      }
    });
  }

 private:
  Left pack_left(Index matrix, Word* words) const {
    if (!a.is_transposed()) return copy_as_left(a.at(matrix, 0, 0), a.row_stride, rows, depth, words);
    return pack_as_left(a.at(matrix, 0, 0), a.column_stride, depth, rows, words, round_up(rows, LANES));
  }

  void finish(const float* sums, Index matrix, Index column, Index width) const {
    for (Index row = 0; row < rows; ++row) {
      const T* added = addend.values ? addend.at(matrix, row, column) : nullptr;
      T* target = out.at(matrix, row, column);
      for_each_vector(width, [&](Index at, auto count) {
        const Floats product = load(sums + row * TILE_COLUMNS + at) * scale;
        store(target + at, added ? product + load(added + at, count) : product, count);
      });
    }
  }
};

}  // namespace mi_fast::cpu
