// Channels-last images seen as a matrix with a row for each window of a convolution, which is then a matrix product.
// A linear layer's input is the case of a window of one pixel.
#pragma once

#include "prefetch.h"

namespace mi_fast::cpu {

template <typename T>
struct Patches {
  const T* pixels;
  Index images, height, width, channels;
  Index side, stride;  // The window's side is odd, and the image is padded with zeros by half of it.

  Index output_height() const { return ceil_div(height, stride); }
  Index output_width() const { return ceil_div(width, stride); }
  Index rows() const { return images * output_height() * output_width(); }
  Index depth() const { return side * side * channels; }
  bool is_plain_matrix() const { return side == 1 && stride == 1; }

  // Roughly the pixels that `count` rows from `index` on read. Of a plain matrix, exactly those columns.
  Region region(Index index, Index count, Index first, Index end) const {
    count = std::min(count, rows() - index);
    if (count <= 0) return {};
    if (is_plain_matrix()) return {pixels + index * channels + first, count, channels, end - first};
    const Index pixels_per_row = stride * stride;
    return {pixels + (index * pixels_per_row + side / 2 * width) * channels, count * pixels_per_row * channels};
  }

  // The row's values from `first` to `end`. They are put together in `scratch`, at the same indices, where the row
  // does not lie in one piece. Returns the row's start.
  const T* row(Index index, Index first, Index end, T* scratch) const {
    if (is_plain_matrix()) return pixels + index * channels;
    const Index left = index % output_width() * stride - side / 2;
    const Index top = index / output_width() % output_height() * stride - side / 2;
    const T* image = pixels + index / (output_width() * output_height()) * height * width * channels;
    if (side == 1) return image + (top * width + left) * channels;

    const Index line_size = side * channels;
    const bool is_inside = left >= 0 && top >= 0 && left + side <= width && top + side <= height;
    if (is_inside && end - first == depth()) {
      for (Index line = 0; line < side; ++line)
        copy(image + ((top + line) * width + left) * channels, line_size, scratch + line * line_size);
      return scratch;
    }
    for (Index line = first / line_size; line * line_size < end; ++line) {
      // Within this line of the window: what is wanted, and the part of that which lies inside the image.
      const Index from = std::max<Index>(first - line * line_size, 0);
      const Index to = std::min(end - line * line_size, line_size);
      const Index y = top + line;
      const Index inside_from = std::clamp(-left * channels, from, to);
      const Index inside_to = y < 0 || y >= height ? inside_from : std::clamp((width - left) * channels, from, to);
      T* target = scratch + line * line_size;
      std::fill(target + from, target + inside_from, T{});
      const Index source = (y * width + left) * channels + inside_from;
      if (inside_from < inside_to) copy(image + source, inside_to - inside_from, target + inside_from);
      std::fill(target + inside_to, target + to, T{});
    }
    return scratch;
  }
};

}  // namespace mi_fast::cpu
