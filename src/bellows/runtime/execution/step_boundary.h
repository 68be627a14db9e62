#pragma once

#include <cstdint>
#include <string_view>

// When pending work runs although nothing reads it. The caller holds the graph's lock.

namespace bellows {

/// Runs all that the calling thread has pending.
void end_step(std::string_view cause);

/// Call after each operator, with a number that names it and the nodes that it recorded. Ends the
/// step when the graph has grown too long, at a place that comes again in a loop.
void note_operator(uint64_t name, int64_t nodes);

/// Call before copying from the host. Ends the step when pending work holds too many such copies.
void note_upload(int64_t bytes);

}  // namespace bellows
