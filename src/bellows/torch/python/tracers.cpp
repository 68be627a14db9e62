#include "bellows/torch/python/tracers.h"

#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/tensor.h"
#include "bellows/torch/tensor/thread_state.h"

namespace bellows {
namespace {

namespace py = pybind11;

void make_all_static(py::handle value) {
  if (py::isinstance<py::tuple>(value) || py::isinstance<py::list>(value)) {
    for (const py::handle part : value) make_all_static(part);
  } else if (PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(THPVariableClass))) {
    c10::TensorImpl& tensor = impl_of(THPVariable_Unpack(value.ptr()));
    if (symbolic_geometry(tensor)) with_graph([&] { make_static(tensor); });
  }
}

}  // namespace

// A wrapper in Python would be a frame for Dynamo to compile.
void bind_tracers(py::module_& module) {
  module.def("is_device_used", is_device_used);
  module.def("with_plain_sizes", [](const py::object& function) {
    return py::cpp_function([function](const py::args& args, const py::kwargs& kwargs) {
      torch::wrap_pybind_function(make_all_static)(args);
      return function(*args, **kwargs);
    });
  });
}

}  // namespace bellows
