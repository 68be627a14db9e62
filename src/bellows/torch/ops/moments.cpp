#include "bellows/torch/ops/moments.h"

#include "bellows/torch/ops/formulas.h"

namespace bellows {

// The second pass also sums the distances themselves, which shows what the first lost to rounding.
Moments moments_in_two_passes(const Value& x, const Reduction& reduction, const Value& count) {
  const Value rough_mean = reduction.sum(x) / count;
  const Value distances = x - reduction.spread(rough_mean);
  const Value error = reduction.sum(distances) / count;
  return {select(is_finite(rough_mean), rough_mean + error, rough_mean),
          maximum(reduction.sum(squared(distances)) / count - squared(error), 0)};
}

}  // namespace bellows
