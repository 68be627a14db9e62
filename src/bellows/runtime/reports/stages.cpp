#include "bellows/runtime/reports/stages.h"

#include <chrono>

namespace bellows {

StageTimer::StageTimer(Profiler& profiler, bool wants_times)
    : profiler_(profiler.is_profiling() ? &profiler : nullptr),
      is_watched_(wants_times || profiler_ != nullptr) {}

StageTimes StageTimer::run_execution(FunctionRef<void()> work) {
  profiler_ ? profiler_->run_span("bellows::execute", work) : work();
  return std::move(times_);
}

bool StageTimer::begin_stages(const Stages& stages) {
  if (is_watched_) times_ = {stages, std::vector<double>(stages->size())};
  return is_watched_;
}

void StageTimer::run_stage(int index, FunctionRef<void()> work) {
  const auto start = std::chrono::steady_clock::now();
  profiler_ ? profiler_->run_span((*times_.stages)[index].name, work) : work();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  times_.seconds[index] = elapsed.count();
}

}  // namespace bellows
