// VQ-GAN codes: choosing them, and their place in the vocabulary.
#pragma once

#include <cstddef>
#include <cstdint>

namespace mi_fast {

// products: [count, codes], each latent times each code's weights. Picks the first largest products + offsets[code].
void best_codes(const float* products, const float* offsets, size_t count, size_t codes, int32_t* chosen);

// Moves values from the range that starts at `from` to the one that starts at `to`; both hold `size` values.
void shift_range(const int32_t* values, size_t count, int32_t from, int32_t to, int32_t size, int32_t* shifted);

}  // namespace mi_fast
