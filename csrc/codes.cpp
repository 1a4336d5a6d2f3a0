#include "codes.h"

#include <limits>
#include <stdexcept>

namespace mi_fast {

void best_codes(const float* products, const float* offsets, size_t count, size_t codes, int32_t* chosen) {
  for (size_t row = 0; row < count; ++row) {
    float best = -std::numeric_limits<float>::infinity();
    chosen[row] = -1;
    for (size_t code = 0; code < codes; ++code) {
      const float score = products[row * codes + code] + offsets[code];
      if (score > best) {
        best = score;
        chosen[row] = static_cast<int32_t>(code);
      }
    }
    if (chosen[row] < 0) throw std::invalid_argument("no code has a finite score");
  }
}

void shift_range(const int32_t* values, size_t count, int32_t from, int32_t to, int32_t size, int32_t* shifted) {
  if (int64_t{to} + size > std::numeric_limits<int32_t>::max()) throw std::invalid_argument("the range is too long");
  for (size_t i = 0; i < count; ++i) {
    const int64_t index = int64_t{values[i]} - from;
    if (index < 0 || index >= size) throw std::invalid_argument("a value is not an image code");
    shifted[i] = static_cast<int32_t>(to + index);
  }
}

}  // namespace mi_fast
