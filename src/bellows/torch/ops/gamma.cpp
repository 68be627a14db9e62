#include <cmath>
#include <numbers>
#include <vector>

#include "bellows/torch/ops/formulas.h"
#include "bellows/torch/ops/pointwise.h"

// The logarithm of the gamma function and its derivatives, which most probability densities need.
// They are computed in F64 from Stirling's series, after a recurrence has moved the argument to
// where the series converges.

namespace bellows {
namespace {

using std::numbers::pi;

constexpr int kShift = 10;
/// B2, B4, ...
constexpr double kBernoulli[] = {1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730};

/// The sum over n = 2, 4, ... of B(n) / (divisor(n) * z^n).
Value bernoulli_series(const Value& z, FunctionRef<double(int)> divisor,
                       int terms = std::size(kBernoulli)) {
  const Value step = 1 / squared(z);
  Value sum = like(0, z);
  for (int k = terms; k > 0; --k) {
    sum = (sum + kBernoulli[k - 1] / divisor(2 * k)) * step;
  }
  return sum;
}

Value log_gamma(const Value& x) {
  const Value magnitude = abs(x);
  const Value is_small = magnitude < kShift;
  Value rising = magnitude + 1;
  for (int k = 2; k < kShift; ++k) {
    rising = rising * (magnitude + k);
  }
  const Value z = select(is_small, magnitude + kShift, magnitude);
  const Value series = z * bernoulli_series(z, [](int n) { return n * (n - 1); });
  const Value stirling = (z - 0.5) * log(z) - z + 0.5 * std::log(2 * pi) + series;
  // The recurrence and the reflection share one logarithm.
  const Value factor = select(is_small, magnitude * rising, 1);
  const Value reflection =
      select(is_small, rising, 1 / magnitude) * pi / abs(sin(pi * (x - round(x))));
  const Value difference = stirling - log(select(x < 0, reflection, factor));
  const Value result = select(x < 0, -difference, difference);
  return select(is_infinite(x), kInfinity, select(eq(x, 1) | eq(x, 2), 0, result));
}

Value digamma(const Value& x) {
  const Value start = select(x < 0, 1 - x, x);
  const Value z = start + kShift;
  Value result = log(z) - 0.5 / z - bernoulli_series(z, [](int n) { return n; });
  for (int k = kShift - 1; k > 0; --k) {
    result = result - 1 / (start + k);
  }
  result = result - 1 / start;
  const Value fraction = x - round(x);
  return select(x < 0, select(eq(fraction, 0), kNaN, result - pi / tan(pi * fraction)), result);
}

template <Value (*Apply)(const Value&)>
Result in_double(const Operand& self) {
  const auto op = Pointwise::to_floats({&self});
  return op.result(Apply(cast(op(self), DType::F64)));
}
LOWER(in_double<log_gamma>, "lgamma");
LOWER(in_double<digamma>, "digamma");

Value multivariate_log_gamma(const Operand& self, int64_t dimension) {
  const DType dtype = float_type_for(self.dtype());
  require(dimension >= 1 && self.dtype() != DType::Bool && !is_narrow_float(dtype));
  const Value arguments =
      unsqueeze(self.as(dtype), self.rank()) - 0.5 * cast(iota(dimension), dtype);
  const Value sum = reduce(log_gamma(cast(arguments, DType::F64)), Combiner::Sum, {self.rank()});
  const auto p = static_cast<double>(dimension);
  return cast(sum + float_parameter(p * (p - 1) / 4 * std::log(pi), DType::F64), dtype);
}
LOWER(multivariate_log_gamma, "mvlgamma");

Value integer_power(const Value& x, int exponent) {
  if (exponent == 1) return x;
  const Value even = squared(integer_power(x, exponent / 2));
  return exponent % 2 == 0 ? even : even * x;
}

/// The sum of (q + k)^-s over k = 0, 1, ..., by Euler and Maclaurin's formula from k = `shift` on.
Value hurwitz_zeta(int s, const Value& q, int shift, int terms) {
  // n! over the rising product s (s + 1) ... (s + n - 2).
  const auto divisor = [s](int n) {
    return std::tgamma(n + 1) * std::tgamma(s) / std::tgamma(s + n - 1);
  };
  const Value z = q + shift;
  Value sum =
      integer_power(1 / z, s - 1) * (1.0 / (s - 1) + 0.5 / z + bernoulli_series(z, divisor, terms));
  for (int k = shift - 1; k >= 0; --k) {
    sum = sum + integer_power(1 / (q + k), s);
  }
  return sum;
}

// Eager's is good to only nine digits, and is finite at the poles below 0, where pi * x is rounded.
// So this takes as few terms, and stays in the operand's precision.
Value trigamma(const Value& x) {
  const Value is_reflected = x < 0.5;
  const Value direct = hurwitz_zeta(2, select(is_reflected, 1 - x, x), /*shift=*/6, /*terms=*/3);
  return select(is_reflected, pi * pi / squared(sin(pi * x)) - direct, direct);
}

/// The derivative of this order of cot(t), which is a polynomial in `cotangent`.
Value cotangent_derivative(int order, const Value& cotangent) {
  std::vector<double> coefficients = {0, 1};
  for (int round = 0; round < order; ++round) {
    std::vector<double> next(coefficients.size() + 1);
    for (size_t k = 1; k < coefficients.size(); ++k) {
      next[k - 1] -= static_cast<double>(k) * coefficients[k];
      next[k + 1] -= static_cast<double>(k) * coefficients[k];
    }
    coefficients = std::move(next);
  }
  const Value square = squared(cotangent);
  Value sum = like(coefficients.back(), cotangent);
  for (int k = order - 1; k >= 0; k -= 2) {
    sum = sum * square + coefficients[k];
  }
  return order % 2 == 0 ? sum * cotangent : sum;
}

Value higher_polygamma(int order, const Value& x) {
  const double factorial = std::tgamma(order + 1);
  const double sign = order % 2 == 1 ? 1 : -1;
  const Value magnitude =
      factorial * hurwitz_zeta(order + 1, select(x < 0, 1 - x, x), kShift, std::size(kBernoulli));
  const Value cotangent = 1 / tan(pi * (x - round(x)));
  const Value reflected =
      -magnitude - std::pow(pi, order + 1) * cotangent_derivative(order, cotangent);
  const Value result = select(x < 0, reflected, sign * magnitude);
  const Value is_pole = (x <= 0) & eq(x, floor(x));
  return select(is_pole, sign * kInfinity, select(eq(x, kInfinity), kNaN, result));
}

Result polygamma(int64_t order, const Operand& self) {
  // Beyond it, and in narrow floats, eager's results show how it has rounded the factorial.
  constexpr int64_t kHighestOrder = 6;
  require(order >= 0 && order <= kHighestOrder);
  if (order == 0) return in_double<digamma>(self);
  const auto op = Pointwise::to_floats({&self});
  if (order == 1) return op.result(trigamma(op(self)));
  require(!is_narrow_float(op.dtype()));
  return op.result(higher_polygamma(static_cast<int>(order), cast(op(self), DType::F64)));
}
LOWER(polygamma, "polygamma");

Result polygamma_in_place(const Operand& self, int64_t order) {
  require(is_float(self.dtype()));
  return polygamma(order, self);
}
LOWER(polygamma_in_place, "polygamma_");

}  // namespace
}  // namespace bellows
