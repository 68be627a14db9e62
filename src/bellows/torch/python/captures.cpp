#include "bellows/torch/python/captures.h"

#include <ATen/Context.h>
#include <ATen/autocast_mode.h>
#include <c10/core/AutogradState.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/anomaly_mode.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

#include "bellows/runtime/recording/dynamic_sizes.h"
#include "bellows/torch/device/numerics.h"
#include "bellows/torch/python/numbers.h"
#include "bellows/torch/python/watch.h"
#include "bellows/torch/replay/tracer.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/tensor.h"

namespace bellows {
namespace {

namespace py = pybind11;
using torch::wrap_pybind_function;

// Python's list keeps the tensors alive. It holds nothing but tensors, ints of 64 bits and floats.
SmallVector<Leaf, 8> leaves_of(const py::list& objects) {
  SmallVector<Leaf, 8> leaves;
  leaves.reserve(objects.size());
  for (const py::handle object : objects) {
    if (PyFloat_Check(object.ptr())) {
      leaves.emplace_back(PyFloat_AS_DOUBLE(object.ptr()));
    } else if (PyLong_Check(object.ptr())) {
      leaves.emplace_back(object.cast<int64_t>());
    } else {
      TORCH_CHECK_TYPE(THPVariable_Check(object.ptr()), "expected a tensor or a number");
      leaves.emplace_back(&THPVariable_Unpack(object.ptr()));
    }
  }
  return leaves;
}

std::vector<Traced> traced_of(const py::list& objects) {
  std::vector<Traced> values;
  for (const py::handle object : objects) {
    if (c10::SymNode node = node_of(object)) {
      values.emplace_back(std::move(node));
    } else {
      values.emplace_back(object.is_none() ? at::Tensor() : object.cast<at::Tensor>());
    }
  }
  return values;
}

py::list to_list(std::vector<Returned> results, const py::list& leaves) {
  py::list list;
  for (Returned& result : results) {
    if (auto* tensor = std::get_if<at::Tensor>(&result)) {
      list.append(py::reinterpret_steal<py::object>(THPVariable_Wrap(std::move(*tensor))));
    } else if (const auto* node = std::get_if<c10::SymNode>(&result)) {
      list.append(to_python(*node));
    } else if (const auto* real = std::get_if<double>(&result)) {
      list.append(*real);
    } else {
      list.append(leaves[std::get<SameLeaf>(result).position]);
    }
  }
  return list;
}

// All that changes what an operator records, or -1 where another tool watches the operators.
int64_t modes() {
  const c10::DispatchKeySet included = c10::impl::tls_local_dispatch_key_set().included_;
  const bool is_watched = Trace::active() || c10::impl::TorchDispatchModeTLS::stack_len() > 0 ||
                          included.has(c10::DispatchKey::Tracer) ||
                          included.has(c10::DispatchKey::FuncTorchDynamicLayerFrontMode);
  if (is_watched) return -1;
  const at::Context& context = at::globalContext();
  int64_t code = 0;
  for (const bool flag :
       {c10::GradMode::is_enabled(), c10::InferenceMode::is_enabled(),
        at::autocast::is_autocast_enabled(kDeviceType), context.userEnabledFlashSDP(),
        context.userEnabledMemEfficientSDP(), context.userEnabledMathSDP(),
        context.deterministicAlgorithms(), torch::autograd::AnomalyMode::is_enabled()}) {
    code = 2 * code + int{flag};
  }
  constexpr int64_t kTypes = 256;
  code = kTypes * code + static_cast<int64_t>(current_numerics().precision);
  code = kTypes * code + static_cast<int64_t>(at::autocast::get_autocast_dtype(kDeviceType));
  return kTypes * code + static_cast<int64_t>(c10::get_default_dtype_as_scalartype());
}

// None if the capture does not fit, and False if the function itself must run.
py::object replay_call(const std::shared_ptr<Capture>& capture, const py::list& objects,
                       const std::vector<double>& variables, bool is_lazy) {
  const auto leaves = leaves_of(objects);
  Replayed replayed = [&] {
    const py::gil_scoped_release released;
    return replay(capture, {leaves, variables}, is_lazy);
  }();
  if (replayed.status == Replayed::DoesNotFit) return py::none();
  if (replayed.status == Replayed::Stopped) return py::bool_(false);
  py::list results = to_list(std::move(replayed.results), objects);
  if (replayed.backward) results.append(replayed.backward);
  return results;
}

std::unique_ptr<Tracer> begin_trace(const py::list& objects, const std::vector<double>& variables,
                                    std::vector<at::Tensor> parameters,
                                    std::vector<at::Tensor> counters, History* history,
                                    bool is_rehearsal) {
  const auto leaves = leaves_of(objects);
  const py::gil_scoped_release released;
  return std::make_unique<Tracer>(is_rehearsal ? Trace::Kind::Rehearsal : Trace::Kind::Call,
                                  CallInputs{leaves, variables},
                                  HostState{std::move(parameters), std::move(counters)}, history);
}

py::list stand_ins_of(const Tracer& tracer, const py::list& leaves) {
  py::list list;
  for (const std::optional<Traced>& stand_in : tracer.stand_ins()) {
    if (!stand_in) {
      list.append(leaves[list.size()]);
    } else if (const auto* tensor = std::get_if<at::Tensor>(&*stand_in)) {
      list.append(*tensor);
    } else {
      list.append(to_python(std::get<c10::SymNode>(*stand_in)));
    }
  }
  return list;
}

py::list variables_of(const Tracer& tracer) {
  py::list list;
  for (const c10::SymNode& node : tracer.variables()) list.append(to_python(node));
  return list;
}

std::shared_ptr<Capture> finish_trace(Tracer& tracer, const py::list& results,
                                      const py::list& counters, const py::list& input_gradients) {
  const auto wanted =
      std::tuple(traced_of(results), traced_of(counters), traced_of(input_gradients));
  const py::gil_scoped_release released;
  return tracer.finish(std::get<0>(wanted), std::get<1>(wanted), std::get<2>(wanted));
}

std::optional<std::tuple<std::string, std::string, bool>> obstacle_of(const Tracer& tracer) {
  const auto obstacle = tracer.obstacle();
  if (!obstacle) return std::nullopt;
  return with_graph(
      [&] { return std::tuple(obstacle->reason, obstacle->site->location, obstacle->is_lasting); });
}

void report(std::string reason, std::string location) {
  const auto site = location.empty() ? nullptr : std::make_shared<Site>(Site{std::move(location)});
  with_graph([&] { report_obstacle({std::move(reason), site}); });
}

// A tensor that outlives its trace must not show the trace's symbols.
void make_plain(const at::Tensor& tensor) {
  with_graph([&] {
    const Geometry* geometry = symbolic_geometry(impl_of(tensor));
    if (geometry && with_known_values(*geometry).is_static()) {
      set_geometry(impl_of(tensor), with_known_values(*geometry));
    }
  });
}

bool has_pending_count(const py::list& objects) {
  return std::ranges::any_of(objects, [](py::handle object) {
    if (!THPVariable_Check(object.ptr())) return false;
    const Geometry* geometry = symbolic_geometry(impl_of(THPVariable_Unpack(object.ptr())));
    return geometry && with_graph([&] { return !with_known_values(*geometry).is_static(); });
  });
}

}  // namespace

void bind_captures(py::module_& module) {
  py::class_<Watch>(module, "Watch")
      .def(py::init())
      .def("add_entry", &Watch::add_entry)
      .def("add_contents", &Watch::add_contents)
      .def("add_tensor", &Watch::add_tensor)
      .def("check", [](Watch& watch) { return int{watch.check()}; });
  py::class_<History>(module, "History")
      .def(py::init())
      .def("observe", wrap_pybind_function([](History& history, const py::list& objects) {
             observe(history, leaves_of(objects));
           }));
  py::class_<PendingBackward, std::shared_ptr<PendingBackward>>(module, "PendingBackward")
      .def("record", wrap_pybind_function(
                         [](PendingBackward& backward, const std::vector<at::Tensor>& gradients) {
                           return to_list(backward.record(gradients), py::list());
                         }));
  py::class_<Capture, std::shared_ptr<Capture>>(module, "Capture")
      .def("replay", wrap_pybind_function(replay_call))
      .def("fits", wrap_pybind_function([](const Capture& capture, const py::list& objects,
                                           const std::vector<double>& variables) {
             return fits(capture, {leaves_of(objects), variables});
           }))
      .def("confirm", wrap_pybind_function(confirm))
      .def("draws", [](const Capture& capture) { return !capture.draws.empty(); })
      .def("__len__", [](const Capture& capture) { return capture.replay->order.size(); });
  py::class_<Tracer>(module, "Tracer")
      .def(py::init(wrap_pybind_function(begin_trace)))
      .def("is_described", &Tracer::is_described)
      .def("stand_ins", stand_ins_of)
      .def("variables", variables_of)
      .def("abandon", wrap_pybind_function([](Tracer& tracer, std::string reason, bool is_lasting) {
             tracer.abandon(std::move(reason), is_lasting);
           }))
      .def("obstacle", obstacle_of)
      .def("begin_backward",
           wrap_pybind_function([](Tracer& tracer, const std::vector<at::Tensor>& results) {
             return tracer.begin_backward(results);
           }))
      .def("finish", wrap_pybind_function(finish_trace))
      .def("roll_back", &Tracer::roll_back)
      .def("close", &Tracer::close);
  module.def("modes", modes);
  module.def("is_tracing", [] { return Trace::active() != nullptr; });
  module.def("report_obstacle", wrap_pybind_function(report));
  module.def("make_plain", wrap_pybind_function(make_plain));
  module.def("has_pending_count", wrap_pybind_function(has_pending_count));
  module.def("counts_made", [] { return with_graph(data_dependent_size_count); });
}

}  // namespace bellows
