#include "bellows/torch/python/reports.h"
#include "bellows/torch/device/thread_pool.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <utility>

#include "bellows/backends/cpu/target/host.h"
#include "bellows/ir/graph/graph_lock.h"
#include "bellows/runtime/execution/execution_log.h"
#include "bellows/runtime/runtime.h"
#include "bellows/torch/dispatch/operator_counts.h"

namespace bellows {
namespace {

namespace py = pybind11;

template <typename Work>
auto locked(Work work) {
  const GraphLock lock;
  return work();
}

// Python's objects are made only once the graph's lock has been released.
class OpenLog {
 public:
  explicit OpenLog(bool is_detailed)
      : log_(locked([&] { return runtime().events.open_log(is_detailed); })) {}

  // Each event since the last call, as the fields of `_report.events.Event`.
  auto take_events() {
    const GraphLock lock;
    std::vector<
        std::tuple<std::string_view, std::string, std::string, double, std::string_view, int>>
        result;
    for (Event& event : std::exchange(log_->events, {})) {
      result.emplace_back(counter_name(event.kind), std::move(event.cause),
                          event.site ? event.site->location : "", event.seconds, event.topic,
                          event.graph);
    }
    return result;
  }

  // Each graph as its text, and the kernels, sources and seconds of each of its stages.
  py::list graphs() const {
    py::list result;
    for (const LoggedGraph& graph : locked([&] { return log_->graphs; })) {
      py::list stages;
      for (size_t i = 0; i < graph.stage_seconds.size(); ++i) {
        const Stage& stage = (*graph.stages)[i];
        stages.append(py::make_tuple(stage.kernels, stage.sources, graph.stage_seconds[i]));
      }
      result.append(py::make_tuple(graph.text, stages));
    }
    return result;
  }

 private:
  std::shared_ptr<EventLog> log_;
};

std::map<std::string, int64_t> used_operators() {
  std::map<std::string, int64_t> result;
  for (const auto& [name, count] : operator_counts()) {
    if (count > 0) result.emplace(name, count);
  }
  return result;
}

}  // namespace

void bind_reports(py::module_& module) {
  py::class_<OpenLog>(module, "EventLog")
      .def(py::init<bool>(), py::arg("detailed"))
      .def("take_events", &OpenLog::take_events)
      .def("graphs", &OpenLog::graphs);
  module.def("digest_of_graphs", digest_of_graphs);
  module.def("operator_counts", used_operators);
  module.def("instruction_set", cpu::instruction_set_name);
  module.def("parallel_regions", parallel_regions);
  module.def("cache_dir", [] { return py::bytes(runtime().options.cache_dir); });
  module.def("sizes_are_symbolic", [] { return runtime().options.symbolic_sizes; });
}

}  // namespace bellows
