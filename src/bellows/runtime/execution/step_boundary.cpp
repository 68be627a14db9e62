#include "bellows/runtime/execution/step_boundary.h"

#include <algorithm>

#include "bellows/ir/graph/node.h"
#include "bellows/ir/size/polynomial.h"
#include "bellows/runtime/execution/eager_mode.h"
#include "bellows/runtime/execution/execute.h"
#include "bellows/runtime/hardware.h"
#include "bellows/runtime/runtime.h"
#include "bellows/support/memory/memory.h"
#include "bellows/support/memory/memory_limit.h"

namespace bellows {
namespace {

constexpr int64_t kNodeLimit = 20000;
// A traced call cannot be cut.
constexpr int64_t kTracedNodeLimit = 100000;
constexpr int64_t kPinnedLimit = int64_t{16} << 20;
// Up to here, a cut leaves an error for the place where the user expects it.
constexpr int64_t kPinnedLimitWithError = int64_t{128} << 20;
// Asking the system for its headroom is not worth it below this.
constexpr double kLeastRiskyBytes = 16 << 20;
// Steps that are alike differ by what the script keeps, such as its losses.
constexpr double kProvenMargin = 1.05;
constexpr std::string_view kPinnedCause = "the graph reached its limit in bytes held";
constexpr std::string_view kFreedCause = "a storage was freed, which pending work would keep";

struct Progress {
  int64_t nodes = 0;
  // What this thread's last cut left pinned, which is the business of others.
  int64_t pinned_by_others = 0;
  // Since that cut, the script has freed a storage by hand.
  bool has_freed_storage = false;
  // All the step's storages at their bounds, as if none were ever freed.
  double storage_bytes = 0;
  // The most of that, with what was allocated before, that a step is known to fit with.
  double proven_bytes = 0;
  // One of the storages has a bound beyond all memory, so no earlier step vouches for this one.
  bool is_unbounded = false;
  // A hash of the last 16 operators, and its value at the last cut.
  uint64_t recent = 0;
  uint64_t anchor = 0;
};

thread_local Progress progress;

// 0 for a step that is no larger than one that has fitted.
double unproven_bytes() {
  if (progress.storage_bytes < kLeastRiskyBytes) return 0;
  const double bytes = progress.storage_bytes + static_cast<double>(memory_use().allocated);
  return bytes > progress.proven_bytes ? bytes : 0;
}

bool may_run_out_of_memory() {
  if (progress.is_unbounded) return true;
  return unproven_bytes() > 0 &&
         progress.storage_bytes > static_cast<double>(current_hardware().free_bytes);
}

bool is_put_off_by_trace() {
  Trace* trace = Trace::active();
  if (!trace) return false;
  if (trace->kind() == Trace::Kind::Rehearsal) trace->abandon("it ends a step");
  trace->put_off_step_end();
  return try_traced_checks(*trace);
}

void limit_pinned_bytes(int64_t limit, std::string_view cause) {
  progress.pinned_by_others = std::min(progress.pinned_by_others, pinned().bytes);
  const int64_t bytes = pinned().bytes - progress.pinned_by_others;
  if (bytes < limit) return;
  progress.has_freed_storage = false;
  if (try_compute_pending(cause)) {
    progress.pinned_by_others = pinned().bytes;
  } else if (bytes >= kPinnedLimitWithError) {
    end_step(kPinnedCause);
  }
}

}  // namespace

void end_step(std::string_view cause, ArrayRef<Value> also) {
  if (is_put_off_by_trace()) return;
  const double bytes = std::exchange(progress.is_unbounded, false) ? 0 : unproven_bytes();
  progress.nodes = 0;
  progress.storage_bytes = 0;
  progress.has_freed_storage = false;
  compute_pending(cause, also);
  progress.proven_bytes = std::max(progress.proven_bytes, bytes * kProvenMargin);
  progress.pinned_by_others = pinned().bytes;
}

void note_operator(uint64_t name, int64_t nodes) {
  if (is_eager_mode && !Trace::active()) {
    end_step("eager mode is on");
    return;
  }
  progress.recent = (progress.recent << 4) + name * 0x9e3779b97f4a7c15;
  // Reads and dead tensors shorten the graph too.
  progress.nodes = std::min(progress.nodes + nodes, pending_node_count());
  if (progress.nodes < kNodeLimit) return;
  if (Trace::active() && progress.nodes < kTracedNodeLimit) return;
  abandon_trace("it records over 100,000 primitives");
  const bool is_at_anchor = progress.anchor == 0 || progress.recent == progress.anchor;
  if (!is_at_anchor && progress.nodes < 2 * kNodeLimit) return;
  progress.anchor = progress.recent;
  end_step("the graph reached its limit in nodes");
}

void release_pinned_memory() {
  // No size is looked at, so every layer of a sharded model is cut alike, and shares its plans.
  if (progress.has_freed_storage) return limit_pinned_bytes(0, kFreedCause);
  limit_pinned_bytes(kPinnedLimit, kPinnedCause);
}

// A layer's weights are freed one by one. A cut at the first would copy the others out of the
// buffer that they were gathered in, so a storage that was still pending waits for the next buffer.
void note_freed_storage(bool was_computed) {
  if (Trace::active()) return;
  progress.has_freed_storage = true;
  if (was_computed) limit_pinned_bytes(kPinnedLimit, kPinnedCause);
}

void note_storage(const Size& bytes) {
  const int64_t bound = tight_bound(bytes);
  progress.storage_bytes += static_cast<double>(bound);
  if (bound <= memory_limit()) return;
  progress.is_unbounded = true;
  runtime().cells.note_risk();
}

// Runs forward and backward whole, since to run only what the checks need would cut through both.
void meet_late_errors(std::string_view cause) {
  if (Trace::active() && may_run_out_of_memory()) {
    Trace::active()->abandon("its step might not fit in memory", false);
  }
  if (!runtime().checks.own().empty() || may_run_out_of_memory()) end_step(cause);
}

}  // namespace bellows
