#pragma once

#include <string_view>

#include "bellows/ir/graph/node.h"

// Running pending work. The caller holds the graph's lock. `cause` says why, for `explain()`.
//
// When a check fails, all that depends on it gets its error, cells go back to what they held, and
// the thread's other checks are settled too, so that one mistake raises once.

namespace bellows {

/// Computes these values, and keeps every value on the way that something else still needs.
void compute(ArrayRef<Value> values, std::string_view cause);

/// Computes all that the calling thread has written, and its checks.
void compute_pending(std::string_view cause);

/// Makes a Check a root, to be settled by the end of the calling thread's step.
void add_check(const Value& check);

bool has_pending_checks();

/// For an operator that gives up halfway: drops the thread's checks that are newer than a sequence.
void drop_checks_after(uint64_t sequence);

/// Takes over the checks of all other threads, for the last `compute_checks` of a process.
void adopt_all_checks();

/// Settles the calling thread's checks, and computes no more than they need.
void compute_checks(std::string_view cause);

/// Called after every execution.
void set_execution_listener(void (*listener)());

}  // namespace bellows
