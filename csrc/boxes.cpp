#include "boxes.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace mi_fast {
namespace {

void check(BinGrid grid) {
  if (grid.bins < 2 || grid.image_size < 1 || grid.span < grid.image_size)
    throw std::invalid_argument("a bin grid needs 2 or more bins and 1 <= image_size <= span");
}

double side_of(const double* sizes_px, size_t coordinate) {
  const double side = sizes_px[coordinate / 4 * 2 + coordinate % 2];
  if (!std::isfinite(side) || side <= 0) throw std::invalid_argument("picture sizes must be positive and finite");
  return side;
}

}  // namespace

void bin_boxes(const double* boxes_px, const double* sizes_px, size_t count, BinGrid grid, int32_t* box_bins) {
  check(grid);
  for (size_t i = 0; i < 4 * count; ++i) {
    if (!std::isfinite(boxes_px[i])) throw std::invalid_argument("box coordinates must be finite");
    const double side = side_of(sizes_px, i);
    // OFA's order of operations, and ties to even: either one decides coordinates on the edge of a bin.
    const double bin = std::clamp(boxes_px[i], 0.0, side) / side * grid.image_size / grid.span * (grid.bins - 1);
    box_bins[i] = static_cast<int32_t>(std::nearbyint(bin));
  }
}

void unbin_boxes(const int32_t* box_bins, const double* sizes_px, size_t count, BinGrid grid, double* boxes_px) {
  check(grid);
  for (size_t i = 0; i < 4 * count; ++i) {
    if (box_bins[i] < 0 || box_bins[i] >= grid.bins) throw std::invalid_argument("a bin is outside the grid");
    const double side = side_of(sizes_px, i);
    boxes_px[i] = std::min(box_bins[i] / (grid.bins - 1.0) * grid.span / grid.image_size * side, side);
  }
}

}  // namespace mi_fast
