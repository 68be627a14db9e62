#pragma once

#include <cstdint>

#include "bellows/support/containers.h"

namespace bellows::cpu {

/// Writes the [rank, count] result of `Prim::NonZero`. Threads share a long mask. It is dense,
/// has rank 1 or more, and holds `count` ones among zeros.
void nonzero(const uint8_t* mask, ArrayRef<int64_t> shape, int64_t count, int64_t* coordinates);

}  // namespace bellows::cpu
