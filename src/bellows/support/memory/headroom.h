#pragma once

#include <cstdint>

// Foreseeing a lack of memory, for work that must not start unless it can finish.

namespace bellows {

/// About how many more bytes `allocate` can give, within the limits on memory and on addresses.
int64_t memory_headroom();

/// Raises `ErrorKind::OutOfMemory` if there is no room for this many more bytes.
void require_headroom(double bytes);

}  // namespace bellows
