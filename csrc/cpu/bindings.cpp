// The CPU's ops. Each binding checks its arrays, releases the GIL and calls the op, which writes into given outputs.
// The launchers in kernels/*_native.py give the shapes.
#include "bind_adamw.h"
#include "bind_attention.h"
#include "bind_lookup.h"
#include "bind_norms.h"
#include "bind_products.h"
#include "bind_resnet.h"

namespace mi_fast::cpu {

PYBIND11_MODULE(MODULE_NAME, module) {
  module.attr("on_intel") = __builtin_cpu_is("intel") != 0;
  module.def("packed_size", &packed_size);
  module.def("pack_weights", &bind_pack_weights);
  module.def("pack_weights_backward", &bind_pack_weights_backward);
  module.def("product", &bind_product);
  module.def("weight_gradient", &bind_weight_gradient);
  module.def("bias_gradient", &bind_bias_gradient);
  module.def("pool_epilogue", &bind_pool_epilogue);
  module.def("bottlenecks", &bind_bottlenecks);
  module.def("batched_product", &bind_batched_product);
  module.def("tree_attention", &bind_tree_attention);
  module.def("gelu_norm", &bind_gelu_norm);
  module.def("gelu_norm_backward", &bind_gelu_norm_backward);
  module.def("residual_norm", &bind_residual_norm);
  module.def("residual_norm_backward", &bind_residual_norm_backward);
  module.def("lookup", &bind_lookup);
  module.def("squared_norm", &bind_squared_norm);
  module.def("adamw_update", &bind_adamw_update);
  py::class_<AttentionInputs>(module, "Attention", py::module_local())
      .def(py::init<Array, Array, Array, Array, Optional, Array, Array, Optional, float, bool>())
      .def("forward", &AttentionInputs::forward)
      .def("backward", &AttentionInputs::backward);
}

}  // namespace mi_fast::cpu
