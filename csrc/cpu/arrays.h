// NumPy arrays as checked pointers. NumPy has no bfloat16, so those values come as uint16.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <optional>

#include "vectors.h"

namespace mi_fast::cpu {

namespace py = pybind11;
using Array = py::array;
using Optional = std::optional<py::array>;
using Pair = std::pair<Array, Array>;
using Unlocked = py::gil_scoped_release;

inline void require(bool holds, const char* what) {
  if (!holds) throw py::value_error(what);
}

template <typename T>
bool holds(const Array& array) {
  using Stored = std::conditional_t<std::is_same_v<T, BFloat16>, uint16_t, T>;
  return array.dtype().normalized_num() == py::dtype::num_of<Stored>();
}

// The start of an array that has this type and shape. Its strides are not checked.
template <typename T>
T* strided_data(const Array& array, std::initializer_list<Index> shape) {
  require(holds<std::remove_const_t<T>>(array), "an array has another type than expected");
  require(std::equal(shape.begin(), shape.end(), array.shape(), array.shape() + array.ndim()),
          "an array has another shape than expected");
  require(std::is_const_v<T> || array.writeable(), "an output is read-only");
  return static_cast<T*>(const_cast<void*>(array.data()));
}

template <typename T>
T* data(const Array& array, std::initializer_list<Index> shape) {
  require(array.flags() & Array::c_style, "an array is not contiguous");
  return strided_data<T>(array, shape);
}

template <typename T>
T* data(const Optional& array, std::initializer_list<Index> shape) {
  return array ? data<T>(*array, shape) : nullptr;
}

// Calls `run` with a value of the array's type, float or BFloat16.
template <typename Run>
auto with_type_of(const Array& array, Run run) {
  return holds<float>(array) ? run(float{}) : run(BFloat16{});
}

}  // namespace mi_fast::cpu
