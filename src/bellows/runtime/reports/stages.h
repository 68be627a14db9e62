#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "bellows/support/containers.h"

// Timing the parts of an execution, for `explain()` and profilers. Call under the graph's lock.

namespace bellows {

/// Kernels that run interleaved, and so can only be timed together.
struct Stage {
  std::string name;
  std::vector<std::string> kernels;
  /// The earlier stages whose results it reads.
  std::vector<int> sources;
};

using Stages = std::shared_ptr<const std::vector<Stage>>;

/// The host's profiler. It is called under the graph's lock, so it must not need Python's.
class Profiler {
 public:
  virtual ~Profiler() = default;
  /// Whether the calling thread is being profiled.
  virtual bool is_profiling() const { return false; }
  virtual void run_span(std::string_view /*name*/, FunctionRef<void()> work) { work(); }
};

struct StageTimes {
  /// Null for a back end that does not show its stages.
  Stages stages;
  std::vector<double> seconds;
};

/// Times the stages of one execution, if anyone watches.
class StageTimer {
 public:
  /// Nobody watches.
  StageTimer() = default;
  StageTimer(Profiler& profiler, bool wants_times);

  /// For the runtime: runs the whole execution, and gives the times.
  StageTimes run_execution(FunctionRef<void()> work);

  /// For a back end: whether to run each of these through `run_stage`.
  bool begin_stages(const Stages& stages);
  void run_stage(int index, FunctionRef<void()> work);

 private:
  Profiler* profiler_ = nullptr;  // Null unless it is on.
  bool is_watched_ = false;
  StageTimes times_;
};

}  // namespace bellows
