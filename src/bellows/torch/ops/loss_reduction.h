#pragma once

#include <cstdint>

#include "bellows/torch/tensor/decline.h"

namespace bellows {

/// The values of ATen's `reduction` argument.
enum LossReduction : uint8_t { kNone, kMean, kSum };

inline void require_known(int64_t reduction) { require(reduction >= kNone && reduction <= kSum); }

}  // namespace bellows
