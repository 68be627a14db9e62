#pragma once

#include <string_view>

#include "bellows/ir/graph/node.h"
#include "bellows/runtime/trace.h"

// Running pending work. The caller holds the graph's lock. `cause` says why, for `explain()`.
//
// When a check fails, all that depends on it gets its error, cells go back to what they held, and
// the thread's other checks are settled too, so that one mistake raises once.
//
// To compute anything abandons the calling thread's trace. It lets go of the lock while it waits
// for an input that has yet to arrive (arrival.h).

namespace bellows {

/// Computes these values, and keeps every value on the way that something else still needs. If
/// that would leave a node pinned, it tries to compute all that the thread has pending with them.
void compute(ArrayRef<Value> values, std::string_view cause);

/// `also`, and all that the calling thread has written, and its checks.
std::vector<Value> pending_roots(ArrayRef<Value> also = {});

/// Computes those.
void compute_pending(std::string_view cause, ArrayRef<Value> also = {});

/// The same, but an error is left for the read or the step that would have met it otherwise, and
/// what would have to wait for a transfer stays pending. Returns whether there was no error.
bool try_compute_pending(std::string_view cause);

/// Settles the calling thread's checks, and computes no more than they need.
void compute_checks(std::string_view cause);

/// Runs a traced call's checks on the side, and settles nothing. If one fails, the trace is
/// abandoned, so that the error comes where it would without it. Returns whether all passed.
bool try_traced_checks(Trace& trace);

}  // namespace bellows
