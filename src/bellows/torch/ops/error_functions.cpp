// The tails and the inverses of the error function and of the normal distribution.

#include <numbers>

#include "bellows/torch/ops/float_functions.h"
#include "bellows/torch/ops/formulas.h"
#include "bellows/torch/ops/series_tables.h"

namespace bellows {
namespace {

using std::numbers::sqrt2;

/// exp(x^2) erfc(x), for x >= 0.
Value scaled_tail(const Value& x) { return over_half_line(kScaledErfc, x) / (x + 1); }

/// exp(-x^2), for x >= 0. Far out, rounding the square would cost two digits, so the square's error
/// is found from a part of x that is short enough to square exactly.
Value bell_curve(const Value& unbounded) {
  constexpr double kUnderflows = 30;
  const Value x = minimum(unbounded, kUnderflows);
  const Value head = trunc(x * 64) * (1.0 / 64);
  const Value square = squared(x);
  const Value error = (squared(head) - square) + (x - head) * (x + head);
  return exp(-square) * (1 - error);
}

Value complementary_erf(const Value& x) {
  const Value magnitude = abs(x);
  const Value tail = bell_curve(magnitude) * scaled_tail(magnitude);
  return select(eq(x, 0), 1, select(x < 0, 2 - tail, tail));
}
LOWER(float_function<complementary_erf>, "erfc");

Value scaled_complementary_erf(const Value& x) {
  const Value scaled = scaled_tail(abs(x));
  return select(eq(x, 0), 1, select(x < 0, 2 * exp(squared(x)) - scaled, scaled));
}
LOWER(wide_float_function<scaled_complementary_erf>, "special_erfcx");

Value log_normal_probability(const Value& x) {
  const Value distance = abs(x) * (1 / sqrt2);
  const Value scaled = 0.5 * scaled_tail(distance);
  return select(x < 0, log(scaled) - squared(distance), log1p(-bell_curve(distance) * scaled));
}
LOWER(wide_float_function<log_normal_probability>, "special_log_ndtr");

/// `room` is 1 - y^2, which the caller knows to more digits than y tells.
Value inverse_erf_given(const Value& y, const Value& room) {
  const Value w = -log(room);
  const Value ratio =
      select(w < kInverseErfCentre.high, kInverseErfCentre(w), sqrt(w) * kInverseErfTail(log(w)));
  return y * select(eq(room, 0), kInfinity, ratio);
}

Value inverse_erf(const Value& y) { return inverse_erf_given(y, (1 - y) * (1 + y)); }
LOWER(float_function<inverse_erf>, "erfinv");

Value normal_quantile(const Value& p) {
  return sqrt2 * inverse_erf_given(2 * p - 1, 4 * p * (1 - p));
}
LOWER(wide_float_function<normal_quantile>, "special_ndtri");

}  // namespace
}  // namespace bellows
