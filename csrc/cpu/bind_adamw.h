// The bindings of a step's end.
#pragma once

#include "adamw.h"
#include "arrays.h"

namespace mi_fast::cpu {

inline double bind_squared_norm(const Array& values) {
  return with_type_of(values, [&](auto type) {
    const Index size = values.size();
    const auto* source = data<const decltype(type)>(values, {size});
    const Unlocked unlocked;
    return squared_norm(source, size);
  });
}

inline void bind_adamw_update(const Array& master, const Array& exp_avg, const Array& exp_avg_sq, const Array& gradient,
                              const Optional& weights, double step, float divisor, double lr, double beta1,
                              double beta2, double eps, double weight_decay) {
  with_type_of(gradient, [&](auto type) {
    using T = decltype(type);
    const Index size = master.size();
    float* masters = data<float>(master, {size});
    float* means = data<float>(exp_avg, {size});
    float* mean_squares = data<float>(exp_avg_sq, {size});
    const T* gradients = data<const T>(gradient, {size});
    T* rounded = data<T>(weights, {size});
    const Unlocked unlocked;
    const AdamW adamw{.lr = lr, .beta1 = beta1, .beta2 = beta2, .eps = eps, .weight_decay = weight_decay};
    adamw.update(masters, means, mean_squares, gradients, rounded, size, step, divisor);
  });
}

}  // namespace mi_fast::cpu
