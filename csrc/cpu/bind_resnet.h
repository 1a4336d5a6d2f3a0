// The bindings of the ResNet's inference.
#pragma once

#include "bind_products.h"
#include "resnet.h"

namespace mi_fast::cpu {

inline void bind_pool_epilogue(const Array& input, const Array& shift, const Array& out) {
  with_type_of(input, [&](auto type) {
    using T = decltype(type);
    const Patches<T> windows = patches_of<T>(input, 3, 2);
    const T* shifts = data<const T>(shift, {windows.channels});
    T* target = data<T>(out, {windows.images, windows.output_height(), windows.output_width(), windows.channels});
    const Unlocked unlocked;
    pool_epilogue(windows, shifts, target);
  });
}

// Packed weights, their steps and sums if they are int8, the shift, and the number of outputs.
using UnitArguments = std::tuple<Array, std::optional<Pair>, Optional, Index>;
// The narrow, spatial and widening units, the shortcut, and the stride.
using BlockArguments = std::tuple<UnitArguments, UnitArguments, UnitArguments, std::optional<UnitArguments>, Index>;

template <typename T, typename Weight>
Convolution<T, Weight> convolution_of(const UnitArguments& unit, Index inputs, Index side, Index stride) {
  const auto& [packed, int8_steps_and_sums, shift, outputs] = unit;
  require(int8_steps_and_sums.has_value() == std::is_same_v<Weight, int8_t>, "only some of the kernels are int8");
  require(outputs > 0 && stride > 0, "a convolution needs outputs and a positive stride");
  auto product = product_of<T, Weight, T>(packed, int8_steps_and_sums, shift, outputs, side * side * inputs);
  product.relu = shift.has_value();
  return {product, side, stride};
}

inline void bind_bottlenecks(const Array& input, const std::vector<BlockArguments>& arguments, const Array& out) {
  require(!arguments.empty(), "there is no block");
  const auto run = [&](auto input_type, auto weight_type) {
    using T = decltype(input_type);
    using Weight = decltype(weight_type);
    const Patches<T> image = patches_of<T>(input, 1, 1);
    Index height = image.height, width = image.width, channels = image.channels;
    std::vector<Bottleneck<T, Weight>> blocks;
    for (const auto& [narrow, spatial, widen, shortcut, stride] : arguments) {
      Bottleneck<T, Weight>& block = blocks.emplace_back();
      block.narrow = convolution_of<T, Weight>(narrow, channels, 1, 1);
      block.spatial = convolution_of<T, Weight>(spatial, block.narrow.product.outputs, 3, stride);
      block.widen = convolution_of<T, Weight>(widen, block.spatial.product.outputs, 1, 1);
      if (shortcut) block.shortcut = convolution_of<T, Weight>(*shortcut, channels, 1, stride);
      const Index residual_channels = shortcut ? block.shortcut->product.outputs : channels;
      channels = block.widen.product.outputs;
      require(residual_channels == channels && (shortcut || stride == 1), "a block's residual has another shape");
      height = ceil_div(height, stride);
      width = ceil_div(width, stride);
    }
    T* target = data<T>(out, {image.images, height, width, channels});
    const Unlocked unlocked;
    run_bottlenecks(image, blocks, target);
  };
  const bool is_int8 = std::get<1>(std::get<0>(arguments.front())).has_value();
  with_type_of(input, [&](auto type) { is_int8 ? run(type, int8_t{}) : run(type, type); });
}

}  // namespace mi_fast::cpu
