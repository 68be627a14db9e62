#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "bellows/support/containers.h"

// Timing the parts of an execution, for `explain()` and profilers. The caller holds the graph's
// lock.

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
  virtual bool is_on() const = 0;
  virtual void run_span(std::string_view name, FunctionRef<void()> work) = 0;
};

/// The profiler must outlive all use.
void set_profiler(Profiler* profiler);

struct StageTimes {
  /// Null for a back end that does not show its stages.
  Stages stages;
  std::vector<double> seconds;
};

/// Runs an execution. Its stages are timed only if `wants_times` or a profiler is on.
StageTimes run_execution(bool wants_times, FunctionRef<void()> work);

/// For a back end, within an execution: whether to run each of these through `run_stage`.
bool begin_stages(const Stages& stages);
void run_stage(int index, FunctionRef<void()> work);

}  // namespace bellows
