#pragma once

#include <cstdint>
#include <functional>
#include <numeric>

#include "bellows/support/containers.h"

namespace bellows::pjrt {

/// A static shape.
using Lengths = SmallVector<int64_t, 6>;

inline int64_t element_count(ArrayRef<int64_t> lengths) {
  return std::accumulate(lengths.begin(), lengths.end(), int64_t{1}, std::multiplies<>());
}

}  // namespace bellows::pjrt
