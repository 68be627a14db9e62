#pragma once

#include <cstdint>
#include <string_view>

#include "bellows/ir/graph/node.h"

// When pending work runs although nothing reads it. The caller holds the graph's lock. Within a
// traced call the step goes on until the call ends, but its checks are tried.

namespace bellows {

/// Runs all that the calling thread has pending, and `also`.
void end_step(std::string_view cause, ArrayRef<Value> also = {});

/// Call after each operator, with a number that names it and the nodes that it recorded. Ends the
/// step when the graph has grown too long, at a place that comes again in a loop.
void note_operator(uint64_t name, int64_t nodes);

/// Call before the host makes a buffer for the device, as an upload or a fallback does. Runs the
/// pending work if that keeps much in memory that eager would have freed.
void release_pinned_memory();

/// Call after the script has resized a storage to 0, as sharding does with gathered weights.
/// Pending work may need its elements, and so runs before the next buffer is made, if not at once.
void note_freed_storage(bool was_computed);

/// Call for each new storage.
void note_storage(const Size& bytes);

/// Call before the host changes state that a late error could not take back. Ends the step if it
/// has checks, or might run out of memory.
void meet_late_errors(std::string_view cause);

}  // namespace bellows
