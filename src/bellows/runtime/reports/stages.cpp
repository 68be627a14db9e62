#include "bellows/runtime/reports/stages.h"

#include <chrono>

namespace bellows {
namespace {

Profiler* profiler = nullptr;

struct Watch {
  bool is_profiled;
  StageTimes times;
};

// Null unless an execution is running and someone watches it.
Watch* watch = nullptr;

}  // namespace

void set_profiler(Profiler* given) { profiler = given; }

StageTimes run_execution(bool wants_times, FunctionRef<void()> work) {
  Watch own{profiler != nullptr && profiler->is_on()};
  watch = wants_times || own.is_profiled ? &own : nullptr;
  const struct Reset {
    ~Reset() { watch = nullptr; }
  } reset;
  own.is_profiled ? profiler->run_span("bellows::execute", work) : work();
  return std::move(own.times);
}

bool begin_stages(const Stages& stages) {
  if (watch) watch->times = {stages, std::vector<double>(stages->size())};
  return watch != nullptr;
}

void run_stage(int index, FunctionRef<void()> work) {
  const auto start = std::chrono::steady_clock::now();
  watch->is_profiled ? profiler->run_span((*watch->times.stages)[index].name, work) : work();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  watch->times.seconds[index] = elapsed.count();
}

}  // namespace bellows
