// An elementwise function of bf16 values, read from a table of all its results.
#pragma once

#include "arrays.h"
#include "threads.h"

namespace mi_fast::cpu {

constexpr Index BFLOAT16_VALUES = 1 << 16;

inline void bind_lookup(const Array& x, const Array& table, const Array& out) {
  const Index count = x.size();
  const uint16_t* inputs = data<const uint16_t>(x, {count});
  const uint16_t* results = data<const uint16_t>(table, {BFLOAT16_VALUES});
  uint16_t* outputs = data<uint16_t>(out, {count});
  const Unlocked unlocked;
  in_parallel(count, threads_for(count), [=](int, Index first, Index end) {
#pragma GCC unroll 8
    for (Index at = first; at < end; ++at) outputs[at] = results[inputs[at]];
  });
}

}  // namespace mi_fast::cpu
