// The inner loop of every matrix product, and the layout that it reads.
//
// A processor multiplies 32-bit words: one float, two bfloat16 or four bytes that are neighbours in depth, the
// dimension that is summed over. So operands are handled as words, and one loop serves all three types.
#pragma once

#include "prefetch.h"

namespace mi_fast::cpu {

// A tile's sums, one row of the right operand and one word of the left fill the registers: 32 of them, or 16.
constexpr int TILE_ROWS = 6;
constexpr int TILE_VECTORS = LANES == 16 ? 4 : 2;
constexpr int TILE_COLUMNS = TILE_VECTORS * LANES;

using Word = uint32_t;

template <typename T>
constexpr int PER_WORD = sizeof(Word) / sizeof(T);

template <typename T>
Index words_for(Index values) {
  return ceil_div(values, PER_WORD<T>);
}

// `sums` plus each lane's dot product. With int8, `left` is unsigned, and the bits of `sums` are integers.
template <typename T>
inline Floats multiply_add(Floats sums, Words left, Words right) {
  if constexpr (std::is_same_v<T, float>) {
    return INTRINSIC(fmadd_ps)((Floats)left, (Floats)right, sums);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
#ifdef __AVX512BF16__
    return _mm512_dpbf16_ps(sums, (__m512bh)left, (__m512bh)right);
#else
    sums = multiply_add<float>(sums, left & 0xffff0000u, right & 0xffff0000u);
    return multiply_add<float>(sums, left << 16, right << 16);
#endif
  } else {
#ifdef __AVX512VNNI__
    // With the intrinsic, GCC copies every sum to another register and back.
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(left), "v"(right));
    return sums;
#else
    // Widened to 16 bits first, since the instruction for bytes saturates.
    const Register right_even = INTRINSIC(srai_epi16)(INTRINSIC(slli_epi16)((Register)right, 8), 8);
    const Register right_odd = INTRINSIC(srai_epi16)((Register)right, 8);
    const Ints even = (Ints)INTRINSIC(madd_epi16)((Register)(left & 0x00ff00ffu), right_even);
    const Ints odd = (Ints)INTRINSIC(madd_epi16)(INTRINSIC(srli_epi16)((Register)left, 8), right_odd);
    return (Floats)((Ints)sums + even + odd);
#endif
  }
}

// Strides are in words.
struct Left {
  const Word* words;
  Index row_stride, depth_stride;

  Left from(Index row, Index depth = 0) const {
    return {words + row * row_stride + depth * depth_stride, row_stride, depth_stride};
  }
};

// Columns are neighbours in memory, and are padded to whole registers.
struct Right {
  const Word* words;
  Index depth_stride;
};

struct Sums {
  float* values;
  Index row_stride;
  bool add;  // To the values that are there; otherwise they are replaced.
};

template <typename T, int ROWS, int VECTORS>
__attribute__((noinline)) void multiply_fixed_tile(Left left, Right right, Index depth, Sums sums,
                                                   const Upcoming& upcoming) {
  Floats tile[ROWS][VECTORS];
#pragma GCC unroll 24
  for (int cell = 0; cell < ROWS * VECTORS; ++cell) {
    const int row = cell / VECTORS, vector = cell % VECTORS;
    tile[row][vector] = sums.add ? load(sums.values + row * sums.row_stride + vector * LANES) : Floats{};
  }
  const char* run = upcoming.run;
  const auto multiply_step = [&]() __attribute__((always_inline)) {
    Words columns[VECTORS];
#pragma GCC unroll 4
    for (int vector = 0; vector < VECTORS; ++vector) columns[vector] = read<Words>(right.words + vector * LANES);
#pragma GCC unroll 6
    for (int row = 0; row < ROWS; ++row) {
      const Words word = broadcast_word(read<uint32_t>(left.words + row * left.row_stride));
#pragma GCC unroll 4
      for (int vector = 0; vector < VECTORS; ++vector)
        tile[row][vector] = multiply_add<T>(tile[row][vector], word, columns[vector]);
    }
    __builtin_prefetch(run);
    run += upcoming.run_stride;
    left.words += left.depth_stride;
    right.words += right.depth_stride;
  };
  const Index lines = std::min(upcoming.count(), depth);
  const Index steps_per_line = lines ? static_cast<uint32_t>(depth) / static_cast<uint32_t>(lines) : 0;
  for (Index line = 0; line < lines; ++line) {
    upcoming.fetch(line);
    for (Index step = 0; step < steps_per_line; ++step) multiply_step();
  }
  for (Index step = lines * steps_per_line; step < depth; ++step) multiply_step();
#pragma GCC unroll 24
  for (int cell = 0; cell < ROWS * VECTORS; ++cell) {
    const int row = cell / VECTORS, vector = cell % VECTORS;
    store(sums.values + row * sums.row_stride + vector * LANES, tile[row][vector]);
  }
}

// Up to TILE_ROWS by TILE_COLUMNS sums. It finds the smallest fixed tile that covers them.
template <typename T, int ROWS = TILE_ROWS, int VECTORS = TILE_VECTORS>
inline void multiply_tile(Left left, Right right, Index rows, Index columns, Index depth, Sums sums,
                          const Upcoming& upcoming) {
  if constexpr (ROWS > 1)
    if (rows < ROWS) return multiply_tile<T, ROWS - 1, VECTORS>(left, right, rows, columns, depth, sums, upcoming);
  if constexpr (VECTORS > 1)
    if (columns <= (VECTORS - 1) * LANES)
      return multiply_tile<T, ROWS, VECTORS - 1>(left, right, rows, columns, depth, sums, upcoming);
  multiply_fixed_tile<T, ROWS, VECTORS>(left, right, depth, sums, upcoming);
}

// A matrix in words, cut into panels of TILE_COLUMNS columns: [panel, depth, column].
struct Panels {
  Word* words;
  Index depth;  // In words.

  static Index size(Index depth, Index columns) { return depth * round_up(columns, TILE_COLUMNS); }

  Word* at(Index step, Index column) const {
    return words + (column / TILE_COLUMNS * depth + step) * TILE_COLUMNS + column % TILE_COLUMNS;
  }
  Right right(Index column, Index step = 0) const { return {at(step, column), TILE_COLUMNS}; }
};

// A product of operands that are in the cache. It fetches the `regions` on the way.
template <typename T, typename... Regions>
void multiply(Left left, Panels right, Index rows, Index columns, Index depth, Sums sums, Regions... regions) {
  [[maybe_unused]] Index tiles_left = ceil_div(rows, TILE_ROWS) * ceil_div(columns, TILE_COLUMNS);
  for (Index column = 0; column < columns; column += TILE_COLUMNS)
    for (Index row = 0; row < rows; row += TILE_ROWS) {
      const Sums tile{sums.values + row * sums.row_stride + column, sums.row_stride, sums.add};
      Upcoming upcoming;
      (upcoming.take(regions, tiles_left), ...);
      --tiles_left;
      multiply_tile<T>(left.from(row), right.right(column), rows - row, columns - column, depth, tile, upcoming);
    }
}

// Packs step `step` of a matrix whose rows run along the depth. `row_at(index)` gives each of its `depth` rows, and
// `target(column)` says where a register's worth of words goes.
template <typename T, typename RowAt, typename Target>
inline void pack_step(RowAt row_at, Index step, Index depth, Index columns, Target target) {
  const Index index = step * PER_WORD<T>;
  const T* row = row_at(index);
  if constexpr (std::is_same_v<T, float>) {
    for_each_vector(columns, [&](Index at, auto count) { write(target(at), load(row + at, count)); });
  } else {
    const T* next = index + 1 < depth ? row_at(index + 1) : nullptr;
    for_each_vector(columns, [&](Index at, auto count) {
      const Words upper = next ? load_bits(next + at, count) << 16 : Words{};
      write(target(at), load_bits(row + at, count) | upper);
    });
  }
}

// Packs a matrix of [depth, columns].
template <typename T>
void pack(const T* matrix, Index row_stride, Index depth, Index columns, Panels panels) {
  const auto row_at = [&](Index index) { return matrix + index * row_stride; };
  for (Index step = 0; step < words_for<T>(depth); ++step)
    pack_step<T>(row_at, step, depth, columns, [&](Index column) { return panels.at(step, column); });
}

// A left operand from a matrix of [rows, depth].
template <typename T>
Left copy_as_left(const T* matrix, Index row_stride, Index rows, Index depth, Word* words) {
  const Index steps = words_for<T>(depth);
  for (Index row = 0; row < rows; ++row) {
    write(words + (row + 1) * steps - 1, Word{});  // The row may end inside its last word.
    copy(matrix + row * row_stride, depth, reinterpret_cast<T*>(words + row * steps));
  }
  return {words, steps, 1};
}

// A left operand from a matrix that is stored as [depth, rows]. `step_stride` leaves room for whole registers.
template <typename T>
Left pack_as_left(const T* matrix, Index stride, Index depth, Index rows, Word* words, Index step_stride) {
  const auto row_at = [&](Index index) { return matrix + index * stride; };
  for (Index step = 0; step < words_for<T>(depth); ++step)
    pack_step<T>(row_at, step, depth, rows, [&](Index at) { return words + step * step_stride + at; });
  return {words, 1, step_stride};
}

// Packs the columns from `first` to `end` of a matrix that is stored as [columns, depth]. `first` starts a register.
template <typename T>
void pack_transposed(const T* matrix, Index row_stride, Index depth, Index first, Index end, Panels panels) {
  const Index row_bytes = depth * sizeof(T);
  for (Index column = first; column < end; column += LANES) {
    const int present = std::min<Index>(end - column, LANES);
    for_each_vector(words_for<T>(depth), [&](Index step, auto count) {
      const Index bytes = std::min<Index>(row_bytes - step * sizeof(Word), sizeof(Words));
      const T* corner = matrix + column * row_stride + step * PER_WORD<T>;
      Words square[LANES];
      if (present == LANES && bytes == sizeof(Words)) {
#pragma GCC unroll 16
        for (int row = 0; row < LANES; ++row) square[row] = read<Words>(corner + row * row_stride);
      } else {
        for (int row = 0; row < LANES; ++row)
          square[row] = row < present ? read<Words>(corner + row * row_stride, bytes) : Words{};
      }
      transpose(square);
      for (int row = 0; row < count; ++row) write(panels.at(step + row, column), square[row]);
    });
  }
}

}  // namespace mi_fast::cpu
