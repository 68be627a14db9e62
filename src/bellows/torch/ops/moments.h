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

/// At least 1. A batch that turns out to be empty must give no NaN: eager skips such a batch.
Value batch_count(const Reduction& batch, DType dtype);

/// Those of each channel, in the precise type of `input`. An empty batch has zeros.
Moments batch_moments(const Value& input, const Reduction& batch);

}  // namespace bellows
