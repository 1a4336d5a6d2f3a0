// Memory that is fetched while a tile is multiplied, one cache line every few steps.
//
// Fetching in bursts would not do: a line holds one of a few slots until it arrives, and the tile's own loads need
// those slots too.
#pragma once

#include "vectors.h"

namespace mi_fast::cpu {

// Rows of memory that will be needed soon. They need not all exist, since they are never read.
class Region {
 public:
  Region() = default;

  template <typename T>
  Region(const T* start, Index rows, Index row_stride, Index width)
      : row_(reinterpret_cast<uintptr_t>(start)),
        stride_(row_stride * sizeof(T)),
        row_bytes_(width * sizeof(T)),
        lines_(start ? rows * ceil_div(row_bytes_, CACHE_LINE) : 0) {}

  template <typename T>
  Region(const T* start, Index size) : Region(start, 1, 0, size) {}

  Index lines_left() const { return lines_; }

  uintptr_t next_line() {
    const uintptr_t line = row_ + offset_;
    --lines_;
    offset_ += CACHE_LINE;
    if (offset_ >= row_bytes_) {
      row_ += stride_;
      offset_ = 0;
    }
    return line;
  }

 private:
  uintptr_t row_ = 0;
  Index stride_ = 0, row_bytes_ = 0, lines_ = 0, offset_ = 0;
};

// The lines for one tile to fetch.
class Upcoming {
 public:
  // Contiguous memory needs no list: each step fetches at `run`, and moves it on by `run_stride` bytes.
  const char* run = reinterpret_cast<const char*>(this);
  Index run_stride = 0;

  // Takes this tile's share of a region that is spread over `tiles_left` tiles.
  void take(Region& region, Index tiles_left) {
    if (region.lines_left() == 0) return;
    const Index end = std::min(count_ + ceil_div(region.lines_left(), tiles_left), MOST_LINES);
    Region rest = region;  // Copies, which stay in registers.
    for (Index line = count_; line < end; ++line) lines_[line] = rest.next_line();
    region = rest;
    count_ = end;
  }

  template <Index ROWS, Index WIDTH, typename T>
  void take_tile(const T* corner, Index row_stride) {
    constexpr Index ROW_LINES = (WIDTH * sizeof(T) + CACHE_LINE - 1) / CACHE_LINE;
    uintptr_t* lines = lines_ + count_;
#pragma GCC unroll 24
    for (Index line = 0; line < ROWS * ROW_LINES; ++line)
      lines[line] = reinterpret_cast<uintptr_t>(corner + line / ROW_LINES * row_stride) + line % ROW_LINES * CACHE_LINE;
    count_ += ROWS * ROW_LINES;
  }

  Index count() const { return count_; }
  void fetch(Index line) const { __builtin_prefetch(reinterpret_cast<const void*>(lines_[line])); }

 private:
  static constexpr Index MOST_LINES = 256;

  uintptr_t lines_[MOST_LINES];
  Index count_ = 0;
};

}  // namespace mi_fast::cpu
