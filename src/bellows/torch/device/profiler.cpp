#include "bellows/torch/device/profiler.h"

#include <ATen/record_function.h>

namespace bellows {
namespace {

// A span has no arguments, so observers meet no Python object and need no lock of Python's.
class TorchProfiler final : public Profiler {
 public:
  bool is_on() const override { return at::hasCallbacks(); }

  void run_span(std::string_view name, FunctionRef<void()> work) override {
    at::RecordFunction span(at::RecordScope::FUNCTION);
    if (span.isActive()) span.before(std::string(name));
    work();
  }
};

}  // namespace

Profiler& torch_profiler() {
  static auto* profiler = new TorchProfiler();
  return *profiler;
}

}  // namespace bellows
