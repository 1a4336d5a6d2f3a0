// Pixel coordinates to location bins and back. This file owns the rounding.
#pragma once

#include <cstddef>
#include <cstdint>

namespace mi_fast {

struct BinGrid {
  int image_size;  // Side of the resized picture, in pixels.
  int span;        // Pixels of the resized picture that the bins cover.
  int bins;
};

// boxes_px: [count, 4] as x0, y0, x1, y1. sizes_px: [count, 2] as width, height.
// Both directions clip to the picture.
void bin_boxes(const double* boxes_px, const double* sizes_px, size_t count, BinGrid grid, int32_t* box_bins);
void unbin_boxes(const int32_t* box_bins, const double* sizes_px, size_t count, BinGrid grid, double* boxes_px);

}  // namespace mi_fast
