#pragma once

#include <cstddef>

namespace bellows {

/// Starts to fetch all of an object that is about to be changed. A step's kernels push the graph
/// out of the caches, and walking it would otherwise wait for each line in turn.
template <typename T>
void prefetch(const T* object) {
  for (size_t offset = 0; offset < sizeof(T); offset += 64)
    __builtin_prefetch(reinterpret_cast<const char*>(object) + offset, 1);
}

}  // namespace bellows
