#pragma once

#include <cstdint>
#include <memory>

#include "bellows/support/containers.h"

namespace bellows::cpu {

/// Keeps a weight in the form that a routine reads, from one execution to the next.
class WeightCache {
 public:
  virtual ~WeightCache() = default;

  /// The weight as `write` makes it, or null if it is not worth keeping. `form` tells apart the
  /// routine's ways to lay out one weight.
  virtual std::shared_ptr<const void> find(ArrayRef<int64_t> form, int64_t floats,
                                           FunctionRef<void(float*)> write) = 0;
};

/// The same, but never null: what is not kept is made for this use alone. `cache` may be null.
std::shared_ptr<const void> prepare_weight(WeightCache* cache, ArrayRef<int64_t> form,
                                           int64_t floats, FunctionRef<void(float*)> write);

}  // namespace bellows::cpu
