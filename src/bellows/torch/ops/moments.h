#pragma once

#include "bellows/torch/ops/reduction.h"

namespace bellows {

struct Moments {
  Value mean;
  /// The mean of the squared distances from it.
  Value variance;
};

/// Nearly to the last digit of `x`'s own dtype, and equal elements have a variance of 0. `count`
/// divides the sums.
Moments moments_in_two_passes(const Value& x, const Reduction& reduction, const Value& count);

}  // namespace bellows
