#pragma once

#include <memory>

#include "bellows/runtime/backend.h"
#include "bellows/runtime/execution/linearize.h"

// What becomes of the graph when an execution stops. The caller holds the graph's lock.

namespace bellows {

/// Why an execution stopped, if it did.
struct Stop {
  std::shared_ptr<const Error> error;
  /// Of the node that is to blame.
  uint64_t sequence = 0;
};

/// Gives the error to the node at which `work` stopped, to the inputs that it used up, and to all
/// that depend on those. Takes cells back to their last good values.
Stop settle_failure(const Linearized& work, const Failure& failure, ArrayRef<Value> roots);

/// Whether stopped work cannot be run again.
bool has_used_up_inputs(const Linearized& work);

/// For an operator that gives up halfway: drops the checks that are newer than a sequence.
void drop_checks_after(uint64_t sequence);

}  // namespace bellows
