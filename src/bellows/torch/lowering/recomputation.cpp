#include "bellows/torch/lowering/recomputation.h"

#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/graph_task.h>

#include "bellows/ir/graph/builder.h"
#include "bellows/runtime/runtime.h"

namespace bellows {
namespace {

/// Where this thread's present or next recomputation starts.
struct RecomputationStart {
  /// The latest result before it, which is a gradient of the layers above.
  std::weak_ptr<Node> anchor;
  uint64_t sequence = 0;
};

thread_local RecomputationStart recomputation_start;

// Every kind of checkpointing turns gradients on inside the backward pass.
bool is_recomputing() {
  return c10::GradMode::is_enabled() && torch::autograd::get_current_graph_task_id() >= 0;
}

}  // namespace

void note_result(const Value& result) {
  if (!runtime().target.merges_equal_work || is_recomputing()) return;
  recomputation_start = {result.unclaimed(), recorded_node_count()};
}

Value apart_from_forward(const Value& contents) {
  if (!runtime().target.merges_equal_work || !is_recomputing()) return contents;
  const bool is_from_forward = contents->sequence <= recomputation_start.sequence;
  if (!is_from_forward || !is_float(contents.dtype()) || contents.rank() == 0 ||
      is_splat(contents)) {
    return contents;
  }
  const Value anchor(Claim<Node>::renew(recomputation_start.anchor));
  return make_node(Prim::Barrier, contents.dtype(), contents.shape(),
                   {contents, anchor && !anchor->error ? anchor : contents});
}

}  // namespace bellows
