// Checks shapes, releases the GIL and calls the core. mi_fast/_native.pyi lists the signatures.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "boxes.h"
#include "codes.h"
#include "packing.h"
#include "tries.h"

namespace py = pybind11;
using namespace mi_fast;
using namespace py::literals;

namespace {

// Without `forcecast`, an array that would lose values in conversion is refused.
template <typename T>
using Array = py::array_t<T, py::array::c_style>;

template <typename T>
Array<T> to_array(const std::vector<T>& values) {
  return Array<T>(static_cast<py::ssize_t>(values.size()), values.data());
}

template <typename Work>
auto without_gil(Work work) {
  py::gil_scoped_release released;
  return work();
}

template <typename In, typename Out, void (*convert)(const In*, const double*, size_t, BinGrid, Out*)>
Array<Out> convert_boxes(const Array<In>& boxes, const Array<double>& sizes, int image_size, int span, int bins) {
  if (boxes.ndim() != 2 || boxes.shape(1) != 4 || sizes.ndim() != 2 || sizes.shape(1) != 2 ||
      sizes.shape(0) != boxes.shape(0))
    throw py::value_error("expected boxes of shape [n, 4] and sizes of shape [n, 2]");
  const py::ssize_t count = boxes.shape(0);
  Array<Out> converted({count, py::ssize_t{4}});
  Out* out = converted.mutable_data();
  without_gil([&] { convert(boxes.data(), sizes.data(), count, {image_size, span, bins}, out); });
  return converted;
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  module.def("bin_boxes", &convert_boxes<double, int32_t, bin_boxes>);
  module.def("unbin_boxes", &convert_boxes<int32_t, double, unbin_boxes>);

  module.def("pack_prompts", [](const Sequences& prompts, const std::vector<int32_t>& images, int32_t patches,
                                std::array<int32_t, 4> slots, int32_t pad) {
    const auto packed = without_gil(
        [&] { return pack_prompts(prompts, images, patches, {slots[0], slots[1], slots[2], slots[3]}, pad); });
    return py::make_tuple(to_array(packed.ids), to_array(packed.source), to_array(packed.starts),
                          to_array(packed.offsets));
  });

  module.def("pack_targets", [](const Sequences& targets, int32_t samples, int32_t tokens, int32_t bos, int32_t pad) {
    const auto packed = without_gil([&] { return pack_targets(targets, samples, tokens, bos, pad); });
    return py::make_tuple(to_array(packed.ids), to_array(packed.labels), to_array(packed.positions),
                          to_array(packed.starts));
  });

  module.def("build_tries", [](const std::vector<Sequences>& options, int32_t bos, int32_t eos) {
    if (options.empty()) throw py::value_error("expected at least one sample");
    const auto tries = without_gil([&] { return build_tries(options, bos, eos); });
    const std::vector<py::ssize_t> by_depth{-1, tries.depth};
    return py::dict("starts"_a = to_array(tries.starts), "node_tokens"_a = to_array(tries.node_tokens),
                    "node_depths"_a = to_array(tries.node_depths), "paths"_a = to_array(tries.paths).reshape(by_depth),
                    "first_edges"_a = to_array(tries.first_edges), "edge_nodes"_a = to_array(tries.edge_nodes),
                    "edge_tokens"_a = to_array(tries.edge_tokens), "edge_children"_a = to_array(tries.edge_children),
                    "option_edges"_a = to_array(tries.option_edges).reshape(by_depth));
  });

  module.def("best_codes", [](const Array<float>& products, const Array<float>& offsets) {
    if (products.ndim() != 2 || offsets.ndim() != 1 || offsets.shape(0) != products.shape(1))
      throw py::value_error("expected products of shape [n, codes] and offsets of shape [codes]");
    const py::ssize_t count = products.shape(0), codes = products.shape(1);
    Array<int32_t> chosen(count);
    int32_t* out = chosen.mutable_data();
    without_gil([&] { best_codes(products.data(), offsets.data(), count, codes, out); });
    return chosen;
  });

  module.def("shift_range", [](const Array<int32_t>& values, int32_t from, int32_t to, int32_t size) {
    const py::ssize_t count = values.size();
    Array<int32_t> shifted(count);
    int32_t* out = shifted.mutable_data();
    without_gil([&] { shift_range(values.data(), count, from, to, size, out); });
    return shifted;
  });
}
