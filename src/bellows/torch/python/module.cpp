#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "bellows/backends/cpu/backend.h"
#include "bellows/backends/pjrt/backend.h"
#include "bellows/ir/size/polynomial.h"
#include "bellows/runtime/execution/eager_mode.h"
#include "bellows/runtime/execution/execute.h"
#include "bellows/runtime/execution/step_boundary.h"
#include "bellows/runtime/hardware.h"
#include "bellows/runtime/runtime.h"
#include "bellows/torch/composites/composites.h"
#include "bellows/torch/device/device.h"
#include "bellows/torch/device/generator.h"
#include "bellows/torch/device/library.h"
#include "bellows/torch/device/thread_pool.h"
#include "bellows/torch/dispatch/alias_check.h"
#include "bellows/torch/dispatch/autocast.h"
#include "bellows/torch/dispatch/count_hook.h"
#include "bellows/torch/dispatch/registry.h"
#include "bellows/torch/distributed/background.h"
#include "bellows/torch/distributed/collectives.h"
#include "bellows/torch/host/nested.h"
#include "bellows/torch/host/sparse.h"
#include "bellows/torch/host/stand_ins.h"
#include "bellows/torch/python/backward.h"
#include "bellows/torch/python/captures.h"
#include "bellows/torch/python/host.h"
#include "bellows/torch/python/numbers.h"
#include "bellows/torch/python/reports.h"
#include "bellows/torch/python/sharding.h"
#include "bellows/torch/python/storages.h"
#include "bellows/torch/python/tracers.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/inspection.h"
#include "bellows/torch/tensor/storage.h"
#include "bellows/torch/tensor/sym_nodes.h"

namespace bellows {
namespace {

// Python needs them before there is a runtime, to find the plugin.
const Options& startup_options() {
  static const auto* const options = new Options(read_options());
  return *options;
}

bool uses_pjrt() { return startup_options().backend == BackendKind::Pjrt; }

void initialize(std::vector<std::string> framework, std::vector<std::string> libraries,
                const std::string& pjrt_plugin, const std::string& hardware) {
  with_graph([&] {
    const Options& options = startup_options();
    auto backend = uses_pjrt() ? make_pjrt_backend(options, pjrt_plugin, hardware)
                               : cpu::make_backend(options, &torch_thread_pool(), &torch_library());
    new Runtime(options, std::move(backend),
                make_torch_host({std::move(framework), std::move(libraries)}));
  });
  register_device();
  // Composites come first, since an operator that has one needs no other kernel.
  register_composites();
  register_stand_ins();
  register_nested_operators();
  register_operators();
  register_collectives();
  register_sparse_operators();
  register_autocast();
  register_alias_check();
  register_count_hook();
}

void sync(const std::string& cause) {
  with_graph([&] { end_step(cause); });
}

void settle_checks() {
  with_graph([] { meet_late_errors("checks were settled before optimizer.step()"); });
}

void settle_all_checks() {
  end_background_work();
  with_graph([] {
    runtime().checks.adopt_all();
    compute_checks("the process is ending");
  });
}

// After this, reading the storage raises no late error.
void compute_for_saving(const at::Storage& storage) {
  with_graph([&] {
    compute_storages({storage.unsafeGetStorageImpl()}, "a tensor was saved");
    runtime().backend->wait();
  });
}

std::vector<std::pair<std::string_view, int64_t>> read_counters() {
  const GraphLock lock;
  std::vector<std::pair<std::string_view, int64_t>> result;
  for (const EventKind kind : kEventKinds) {
    result.emplace_back(counter_name(kind), runtime().events.count(kind));
  }
  return result;
}

std::string describe(const std::vector<at::Tensor>& tensors,
                     FunctionRef<std::string(const Program&, const SideTable&)> print) {
  SmallVector<const c10::TensorImpl*> impls;
  for (const at::Tensor& tensor : tensors) impls.push_back(tensor.unsafeGetTensorImpl());
  return with_graph([&] {
    const Linearized work = pending_work(impls);
    return print(decode(work.key), work.numbers);
  });
}

std::string graph_text(const std::vector<at::Tensor>& tensors) {
  return describe(tensors, [](const Program& program, const SideTable& numbers) {
    return program_text(program, numbers.slots);
  });
}

std::string stablehlo(const std::vector<at::Tensor>& tensors) {
  return describe(tensors, stablehlo_text);
}

}  // namespace

PYBIND11_MODULE(_C, module) {
  using torch::wrap_pybind_function;
  using torch::wrap_pybind_function_no_gil;
  module.def("check_options", wrap_pybind_function([] { with_graph([] { startup_options(); }); }));
  module.def("uses_pjrt", uses_pjrt);
  module.def("pjrt_plugin", [] { return startup_options().pjrt_plugin; });
  module.def("initialize", wrap_pybind_function(initialize));
  module.def("sync", wrap_pybind_function_no_gil(sync));
  module.def("wait",
             wrap_pybind_function_no_gil([] { with_graph([] { runtime().backend->wait(); }); }));
  module.def("settle_checks", wrap_pybind_function_no_gil(settle_checks));
  module.def("settle_all_checks", wrap_pybind_function_no_gil(settle_all_checks));
  module.def("compute_for_saving", wrap_pybind_function_no_gil(compute_for_saving));
  module.def("counters", read_counters);
  module.def("reset_counters", [] { with_graph([] { runtime().events.reset_counts(); }); });
  module.def("set_strict", set_strict);
  module.def("set_eager_mode", [](bool is_on) { is_eager_mode = is_on; });
  module.def("is_eager_mode", [] { return is_eager_mode.load(); });
  module.def("default_generator", default_generator);
  module.def("hardware_name",
             wrap_pybind_function_no_gil([] { return with_graph(current_hardware).name; }));
  module.def("graph_text", wrap_pybind_function(graph_text));
  module.def("stablehlo", wrap_pybind_function(stablehlo));
  module.def("bounded_shape", wrap_pybind_function([](const at::Tensor& tensor) {
               return with_graph([&] { return bounded_shape(tensor); });
             }));
  module.def("upper_bound", [](const c10::SymInt& count) {
    const int64_t bound = with_graph([&] { return shown_bound(to_size(count)); });
    return bound == kUnbounded ? std::nullopt : std::optional(bound);
  });
  bind_reports(module);
  bind_numbers(module);
  bind_backward(module);
  bind_tracers(module);
  bind_storages(module);
  bind_sharding(module);
  bind_captures(module);
}

}  // namespace bellows
