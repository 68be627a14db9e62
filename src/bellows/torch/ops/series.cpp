#include "bellows/torch/ops/series.h"

#include <cmath>
#include <utility>

namespace bellows {

// Clenshaw's recurrence.
Value Series::operator()(const Value& x) const {
  constexpr double kNegligibleInF32 = 2e-8;
  size_t last = terms.size() - 1;
  while (x.dtype() == DType::F32 && std::abs(terms[last]) < kNegligibleInF32) --last;
  const Value t = (x - (low + high) / 2) * (2 / (high - low));
  const Value twice = t + t;
  Value later = like(terms[last], x);
  Value sum = twice * later + terms[last - 1];
  for (size_t k = last - 2; k > 0; --k) {
    later = std::exchange(sum, twice * sum + (terms[k] - later));
  }
  return t * sum + (terms[0] - later);
}

}  // namespace bellows
