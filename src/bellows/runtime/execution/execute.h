#pragma once

#include <string_view>

#include "bellows/ir/graph/node.h"

// Running pending work. The caller holds the graph's lock. `cause` says why, for `explain()`.
//
// When a check fails, all that depends on it gets its error, cells go back to what they held, and
// the thread's other checks are settled too, so that one mistake raises once.

namespace bellows {

/// Computes these values, and keeps every value on the way that something else still needs. If
/// that would leave a node pinned, it tries to compute all that the thread has pending with them.
void compute(ArrayRef<Value> values, std::string_view cause);

/// Computes all that the calling thread has written, and its checks.
void compute_pending(std::string_view cause);

/// The same, but an error is left for the read or the step that would have met it otherwise.
/// Returns whether there was none.
bool try_compute_pending(std::string_view cause);

/// Settles the calling thread's checks, and computes no more than they need.
void compute_checks(std::string_view cause);

}  // namespace bellows
