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

Value batch_count(const Reduction& batch, DType dtype) {
  return cast(size_value(max(batch.count(), 1)), dtype);
}

// A batch does not fit in cache. F64 has the digits to take both moments of F32 in one pass.
Moments batch_moments(const Value& input, const Reduction& batch) {
  const Value x = cast(input, precise_type(input.dtype()));
  const Value count = batch_count(batch, x.dtype());
  if (x.dtype() == input.dtype()) return moments_in_two_passes(x, batch, count);
  const Value mean = batch.sum(x) / count;
  return {mean, maximum(batch.sum(squared(x)) / count - squared(mean), 0)};
}

}  // namespace bellows
