// The ResNet in inference. Between two products, Python would take a tenth of their time, on one thread.
#pragma once

#include <optional>
#include <vector>

#include "product.h"

namespace mi_fast::cpu {

// relu(the largest of 3 x 3 pixels, at a stride of 2, plus the shift).
template <typename T>
void pool_epilogue(Patches<T> windows, const T* shift, T* out) {
  const Index height = windows.height, width = windows.width, channels = windows.channels;
  const Index lines = windows.images * windows.output_height();
  const int threads = threads_for(windows.rows() * windows.depth() / LANES);
  in_parallel(lines, threads, [&](int, Index first, Index end) {
    for (Index line = first; line < end; ++line) {
      const T* image = windows.pixels + line / windows.output_height() * height * width * channels;
      const Index centre_y = line % windows.output_height() * 2;
      T* target = out + line * windows.output_width() * channels;
      for (Index centre_x = 0; centre_x < width; centre_x += 2, target += channels)
        for_each_vector(channels, [&](Index at, auto count) {
          Floats largest = broadcast(-INFINITY);
          for (Index y = std::max<Index>(centre_y - 1, 0); y < std::min(centre_y + 2, height); ++y)
            for (Index x = std::max<Index>(centre_x - 1, 0); x < std::min(centre_x + 2, width); ++x) {
              const Floats pixel = load(image + (y * width + x) * channels + at, count);
              largest = pixel == pixel ? maximum(pixel, largest) : pixel;  // NaN stays NaN.
            }
          store(target + at, maximum(Floats{}, largest + load(shift + at, count)), count);
        });
    }
  });
}

// A product that still lacks its input, residual and output.
template <typename T, typename Weight>
struct Convolution {
  Product<T, Weight, T> product;
  Index side, stride;

  // Returns the output as an image. `memory` is replaced by its pixels' unless `out` is given.
  Patches<T> run(Patches<T> image, const T* residual, std::optional<Buffer<T>>& memory, T* out = nullptr) const {
    Product<T, Weight, T> whole = product;
    whole.input = image;
    whole.input.side = side;
    whole.input.stride = stride;
    whole.residual = residual;
    whole.out = out ? out : memory.emplace(whole.input.rows() * whole.outputs).data();
    whole.run();
    return {whole.out, image.images, whole.input.output_height(), whole.input.output_width(), whole.outputs, 1, 1};
  }
};

template <typename T, typename Weight>
struct Bottleneck {
  Convolution<T, Weight> narrow, spatial, widen;
  std::optional<Convolution<T, Weight>> shortcut;
};

template <typename T, typename Weight>
void run_bottlenecks(Patches<T> image, const std::vector<Bottleneck<T, Weight>>& blocks, T* out) {
  std::optional<Buffer<T>> narrow, spatial, shortcut;
  std::optional<Buffer<T>> results[2];  // A block reads one and writes the other.
  for (size_t index = 0; index < blocks.size(); ++index) {
    const Bottleneck<T, Weight>& block = blocks[index];
    const Patches<T> branch = block.spatial.run(block.narrow.run(image, nullptr, narrow), nullptr, spatial);
    const T* residual = block.shortcut ? block.shortcut->run(image, nullptr, shortcut).pixels : image.pixels;
    image = block.widen.run(branch, residual, results[index % 2], index + 1 == blocks.size() ? out : nullptr);
  }
}

}  // namespace mi_fast::cpu
