// Bessel functions of orders 0 and 1. Each is a smooth series, with the logarithm, the pole or the
// oscillation that Abramowitz and Stegun's chapter 9 gives it.

#include <numbers>

#include "bellows/torch/ops/float_functions.h"
#include "bellows/torch/ops/formulas.h"
#include "bellows/torch/ops/series_tables.h"

namespace bellows {
namespace {

using std::numbers::pi;

/// A series of x^2, which for order 1 leaves out a factor of x.
template <int Order>
Value near_zero(const Series& even, const Series& odd, const Value& x) {
  return Order == 0 ? even(squared(x)) : x * odd(squared(x));
}

template <int Order>
Value scaled_i(const Value& x) {
  const Value magnitude = abs(x);
  const Value scaled =
      over_half_line(Order == 0 ? kScaledI0 : kScaledI1, magnitude) / sqrt(magnitude + 1);
  if (Order == 0) return select(eq(x, 0), 1, scaled);
  return scaled * select(is_infinite(x), 0, x / (magnitude + 1));
}
LOWER(float_function<scaled_i<0>>, "special_i0e");
LOWER(float_function<scaled_i<1>>, "special_i1e");

// As in eager, it overflows where the exponential does, and is NaN at infinity.
template <int Order>
Value modified_i(const Value& x) {
  return exp(abs(x)) * scaled_i<Order>(x);
}
LOWER(float_function<modified_i<0>>, "i0");
LOWER(float_function<modified_i<1>>, "special_i1");
LOWER(wide_float_function<modified_i<0>>, "special_modified_bessel_i0");
LOWER(wide_float_function<modified_i<1>>, "special_modified_bessel_i1");

template <int Order, bool IsScaled>
Value modified_k(const Value& x) {
  const Value smooth = near_zero<Order>(kNearK0, kNearK1, x);
  const Value singular = log(x) * near_zero<Order>(kNearI0, kNearI1, x);
  const Value near = Order == 0 ? smooth - singular : smooth + singular + 1 / x;
  const Value far = (Order == 0 ? kFarK0 : kFarK1)(1 / x) / sqrt(x);
  const Value is_near = x <= 1 / kFarK0.high;
  return select(
      eq(x, 0), kInfinity,
      IsScaled ? select(is_near, near * exp(x), far) : select(is_near, near, far * exp(-x)));
}
LOWER((wide_float_function<modified_k<0, false>>), "special_modified_bessel_k0");
LOWER((wide_float_function<modified_k<1, false>>), "special_modified_bessel_k1");
LOWER((wide_float_function<modified_k<0, true>>), "special_scaled_modified_bessel_k0");
LOWER((wide_float_function<modified_k<1, true>>), "special_scaled_modified_bessel_k1");

constexpr double kOscillatesFrom = 6;

struct Waves {
  Value j;
  Value y;
};

/// Hankel's expansion, for x >= kOscillatesFrom.
template <int Order>
Waves far_waves(const Value& x) {
  const Value closeness = squared(kOscillatesFrom / x);
  const Value p = (Order == 0 ? kHankelP0 : kHankelP1)(closeness);
  const Value q = (Order == 0 ? kHankelQ0 : kHankelQ1)(closeness) / x;
  const Value phase = x - (2 * Order + 1) * pi / 4;
  const Value sine = sin(phase);
  const Value cosine = cos(phase);
  const Value amplitude = sqrt(2 / pi / x);
  return {amplitude * (p * cosine - q * sine), amplitude * (p * sine + q * cosine)};
}

// Eager's J and Y are off by up to 1e-6, which only a float32 would not show.
template <Value (*Apply)(const Value&)>
Result oscillating(const Operand& self) {
  require(float_type_for(self.dtype()) == DType::F32, "Bellows compiles it only for float32");
  return float_function<Apply>(self);
}

template <int Order>
Value bessel_j(const Value& x) {
  const Value far = far_waves<Order>(abs(x)).j;
  return select(abs(x) <= kOscillatesFrom, near_zero<Order>(kNearJ0, kNearJ1, x),
                Order == 0 ? far : select(x < 0, -far, far));
}
LOWER(oscillating<bessel_j<0>>, "special_bessel_j0");
LOWER(oscillating<bessel_j<1>>, "special_bessel_j1");

template <int Order>
Value bessel_y(const Value& x) {
  Value singular = log(x) * near_zero<Order>(kNearJ0, kNearJ1, x);
  if (Order == 1) singular = singular - 1 / x;
  const Value near = near_zero<Order>(kNearY0, kNearY1, x) + 2 / pi * singular;
  return select(eq(x, 0), -kInfinity, select(x <= kOscillatesFrom, near, far_waves<Order>(x).y));
}
LOWER(oscillating<bessel_y<0>>, "special_bessel_y0");
LOWER(oscillating<bessel_y<1>>, "special_bessel_y1");

Value spherical_j0(const Value& x) {
  return select(eq(x, 0), 1, select(is_infinite(x), 0, sin(x) / x));
}
LOWER(wide_float_function<spherical_j0>, "special_spherical_bessel_j0");

}  // namespace
}  // namespace bellows
