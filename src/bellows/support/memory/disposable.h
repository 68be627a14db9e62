#pragma once

#include <cstdint>
#include <memory>

#include "bellows/support/memory/memory.h"

namespace bellows {

/// Memory for something that can be made again. It goes when its owner does, and sooner if
/// `release_disposable_memory` is called. Thread-safe.
class Disposable {
 public:
  Disposable() = default;
  Disposable(const Disposable&) = delete;
  Disposable& operator=(const Disposable&) = delete;
  ~Disposable() { reset(); }

  /// Null if there is none. The memory lasts while the result does.
  std::shared_ptr<void> lock() const;

  /// Replaces the memory. Returns null if that would take all disposable memory past its limit, an
  /// eighth of `memory_limit()`, or if half of the latter is in use.
  std::shared_ptr<void> try_allocate(int64_t bytes);
  void reset();
};

void release_disposable_memory();

}  // namespace bellows
