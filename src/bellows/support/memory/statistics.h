#pragma once

#include <algorithm>
#include <cstdint>

// The full accounts of `memory.h`, for tools that report them. Thread-safe.

namespace bellows {

/// A quantity that rises and falls.
struct Tally {
  int64_t current = 0;
  int64_t peak = 0;
  int64_t added = 0;    ///< The sum of all rises.
  int64_t removed = 0;  ///< The sum of all falls.

  void change(int64_t amount) {
    current += amount;
    peak = std::max(peak, current);
    (amount > 0 ? added : removed) += amount > 0 ? amount : -amount;
  }
};

struct MemoryStatistics {
  Tally blocks;  ///< How many allocations are not empty.
  Tally allocated_bytes;
  Tally reserved_bytes;
};

MemoryStatistics memory_statistics();

/// Sets each `added` and `removed` to zero.
void reset_accumulated_memory();

}  // namespace bellows
