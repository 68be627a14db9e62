// The running sum of numbers that are given by their logarithms.

#include <algorithm>
#include <bit>

#include "bellows/torch/ops/formulas.h"
#include "bellows/torch/ops/places.h"

namespace bellows {
namespace {

// Enough for any length up to the bound, rounded up so that few lengths change the graph.
int doubling_steps(const Size& length) {
  constexpr int kGranule = 8;
  constexpr int kMostSteps = 40;
  const auto longest = static_cast<uint64_t>(std::max<int64_t>(length.range().high, 2));
  const int bits = static_cast<int>(std::bit_width(longest - 1));
  return std::min((bits + kGranule - 1) / kGranule * kGranule, kMostSteps);
}

// No one scale suits a whole scan: early sums would underflow. So each sum is kept relative to the
// greatest element so far, and each step adds the sum that ends where this one begins.
Value log_running_sum(const Operand& self, int64_t given_dim) {
  require(is_float(self.dtype()));
  const int dim = wrap_dim(given_dim, self.rank());
  if (self.rank() == 0) return self.value();
  const Value x = widened(self.value());
  const Value peak = scan(maximum(x, -largest_finite(x.dtype())), Combiner::Max, dim);
  Value sum = exp(x - peak);
  for (int step = 0, steps = doubling_steps(x.size(dim)); step < steps; ++step) {
    const Value earlier = iota(x.size(dim)) - (int64_t{1} << step);
    const Places places = slices_at(x.shape(), dim, maximum(earlier, 0));
    const Value carried = places.read(sum) * exp(places.read(peak) - peak);
    sum = sum + select(aligned_at(earlier >= 0, dim, x.rank()), carried, 0);
  }
  return cast(select(peak < kInfinity, peak + log(sum), peak), self.dtype());
}
LOWER(log_running_sum, "logcumsumexp", "_logcumsumexp");

}  // namespace
}  // namespace bellows
