#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace bellows {

/// Host memory with one owner, and the way to give it back.
using Memory = std::unique_ptr<void, std::function<void(void*)>>;

/// Uninitialized, never null, and aligned to 64 bytes. Freed blocks are reused, so a steady loop
/// touches no new page. Raises `ErrorKind::OutOfMemory`. Thread-safe, as is the release.
Memory allocate(int64_t bytes);

/// Raises as `allocate` would for a size that this machine can never hold.
void check_allocatable(int64_t bytes);

/// Adds to the statistics what a device's own allocator has taken, or with a negative number freed.
void count_device_memory(int64_t bytes);

struct MemoryUse {
  int64_t allocated;
  int64_t peak_allocated;
  int64_t reserved;         ///< Also counts what is kept for reuse.
  int64_t spare_addresses;  ///< Mapped, and not allocated.
};

MemoryUse memory_use();
void reset_peak_memory();

/// Gives the pages that are kept for reuse back to the system.
void release_unused_memory();

}  // namespace bellows
