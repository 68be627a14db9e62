#include "bellows/runtime/execution/step_boundary.h"

#include <algorithm>

#include "bellows/ir/graph/node.h"
#include "bellows/runtime/execution/execute.h"
#include "bellows/support/memory/memory.h"

namespace bellows {
namespace {

constexpr int64_t kNodeLimit = 20000;
constexpr int64_t kByteLimit = int64_t{128} << 20;

struct Progress {
  int64_t nodes = 0;
  int64_t uploaded = 0;
  int64_t allocated_at_start = 0;
  // A hash of the last 16 operators, and its value at the last cut.
  uint64_t recent = 0;
  uint64_t anchor = 0;
};

thread_local Progress progress;

}  // namespace

void end_step(std::string_view cause) {
  progress.nodes = progress.uploaded = 0;
  compute_pending(cause);
  progress.allocated_at_start = memory_use().allocated;
}

void note_operator(uint64_t name, int64_t nodes) {
  progress.recent = (progress.recent << 4) + name * 0x9e3779b97f4a7c15;
  // Reads and dead tensors shorten the graph too.
  progress.nodes = std::min(progress.nodes + nodes, pending_node_count());
  if (progress.nodes < kNodeLimit) return;
  const bool is_at_anchor = progress.anchor == 0 || progress.recent == progress.anchor;
  if (!is_at_anchor && progress.nodes < 2 * kNodeLimit) return;
  progress.anchor = progress.recent;
  end_step("the graph reached its limit in nodes");
}

void note_upload(int64_t bytes) {
  if (progress.uploaded >= kByteLimit) {
    const int64_t growth = memory_use().allocated - progress.allocated_at_start;
    progress.uploaded = std::clamp<int64_t>(growth, 0, progress.uploaded);
    if (progress.uploaded >= kByteLimit) end_step("the graph reached its limit in bytes held");
  }
  progress.uploaded += bytes;
}

}  // namespace bellows
