#include "bellows/torch/ops/complex_math.h"

#include <cmath>

#include "bellows/torch/ops/formulas.h"

namespace bellows {
namespace {

bool is_double(const Value& x) { return x.dtype() == DType::F64; }

Value has_infinity(const Complex& z) { return is_infinite(z.real) | is_infinite(z.imaginary); }

Complex with_type(const Complex& z, DType dtype) {
  return {cast(z.real, dtype), cast(z.imaginary, dtype)};
}

// Brings a number to where the squares of its parts are normal. The factor is a power of four, so
// it changes no digit, and nor does its root.
class Scaling {
 public:
  explicit Scaling(const Complex& z) : shift_(is_double(z.real) ? 600 : 88) {
    const int limit = is_double(z.real) ? 500 : 48;
    const Value longer = maximum(abs(z.real), abs(z.imaginary));
    one_ = like(1, longer);
    is_huge_ = longer > std::ldexp(1.0, limit);
    is_tiny_ = longer < std::ldexp(1.0, -limit);
  }

  // The factor, to a power.
  Value operator()(double exponent) const {
    const double factor = std::exp2(shift_ * exponent);
    return select(is_huge_, 1 / factor, select(is_tiny_, factor, one_));
  }

 private:
  int shift_;
  Value one_;
  Value is_huge_;
  Value is_tiny_;
};

Value scaled_magnitude(const Complex& z, const Value& factor) {
  return select(has_infinity(z), kInfinity,
                sqrt(squared(z.real * factor) + squared(z.imaginary * factor)));
}

// C's product, in which an infinite factor gives an infinity even if its other part is NaN.
Complex product_with_infinities(const Complex& a, const Complex& b) {
  const auto tamed = [](const Complex& z) -> Complex {
    const Value is_unbounded = has_infinity(z);
    const auto part = [&](const Value& x) {
      const Value unit = copy_sign(cast(is_infinite(x), x.dtype()), x);
      return select(is_unbounded | is_nan(x), unit, x);
    };
    return {part(z.real), part(z.imaginary)};
  };
  const Complex plain = a * b;
  const Complex signs = tamed(a) * tamed(b);
  const Value is_lost =
      is_nan(plain.real) & is_nan(plain.imaginary) & (has_infinity(a) | has_infinity(b));
  return {select(is_lost, signs.real * kInfinity, plain.real),
          select(is_lost, signs.imaginary * kInfinity, plain.imaginary)};
}

}  // namespace

// Smith's method: dividing by the longer part first keeps the divisor from being squared.
Complex operator/(const Complex& a, const Complex& b) {
  const Value is_flat = abs(b.real) >= abs(b.imaginary);
  const Value longer = select(is_flat, b.real, b.imaginary);
  const Value shorter = select(is_flat, b.imaginary, b.real);
  const Value ratio = shorter / longer;
  const Value scale = 1 / (longer + shorter * ratio);
  const Value real = select(is_flat, a.real + a.imaginary * ratio, a.real * ratio + a.imaginary);
  const Value imaginary =
      select(is_flat, a.imaginary - a.real * ratio, a.imaginary * ratio - a.real);
  const Value is_proper = is_nonzero(b);
  return {select(is_proper, real * scale, a.real * kInfinity),
          select(is_proper, imaginary * scale, a.imaginary * kInfinity)};
}

Value magnitude(const Complex& z) {
  const Scaling scaling(z);
  return scaled_magnitude(z, scaling(1)) * scaling(-1);
}

Complex direction(const Complex& z) {
  const Value length = magnitude(z);
  const Value is_zero = eq(length, 0);
  return {select(is_zero, 0, z.real / length), select(is_zero, 0, z.imaginary / length)};
}

// The longer part of the root comes from a sum with no cancellation, and the shorter from that.
Complex square_root(const Complex& z) {
  const auto& [x, y] = z;
  const Scaling scaling(z);
  const Value factor = scaling(1);
  const Value longer = sqrt(0.5 * (abs(x) * factor + scaled_magnitude(z, factor))) * scaling(-0.5);
  const Value shorter = select(eq(longer, 0), 0, abs(y) / (2 * longer));
  const Value is_left = x < 0;
  return {select(is_infinite(y), kInfinity, select(is_left, shorter, longer)),
          select(is_infinite(y), y, copy_sign(select(is_left, longer, shorter), y))};
}

Complex exponential(const Complex& z) {
  const auto& [x, y] = z;
  // exp(x) may overflow where its product with a sine does not, so it is applied in portions.
  const double portion = is_double(x) ? 709 : 88;
  Value rest = x;
  Complex turn{cos(y), sin(y)};
  for (int i = 0; i < 2; ++i) {
    const Value is_large = rest > portion;
    const Value factor = select(is_large, std::exp(portion), like(1, x));
    rest = select(is_large, rest - portion, rest);
    turn = {turn.real * factor, turn.imaginary * factor};
  }
  const Value length = exp(rest);
  // A length of 0 or infinity needs no angle.
  const Value lacks_angle = is_infinite(x) & ~is_finite(y);
  const Value imaginary =
      select(lacks_angle & (x < 0), copy_sign(length, y), length * turn.imaginary);
  return {select(lacks_angle, length, length * turn.real), select(eq(y, 0), y, imaginary)};
}

Complex exponential_minus_one(const Complex& z) {
  const auto& [x, y] = z;
  return {expm1(x) * cos(y) - 2 * squared(sin(y / 2)), exp(x) * sin(y)};
}

Complex logarithm(const Complex& z) {
  const Value longer = maximum(abs(z.real), abs(z.imaginary));
  const Value shorter = minimum(abs(z.real), abs(z.imaginary));
  // Near the unit circle, where the poles of a stable filter lie, |z| - 1 would lose its digits.
  const Value is_near = (longer > 0.5) & (longer < 2);
  const Value excess = select(is_near, (longer - 1) * (longer + 1) + squared(shorter),
                              select(eq(longer, 0), 0, squared(shorter / longer)));
  const Value real = select(is_near, 0, log(longer)) + 0.5 * log1p(excess);
  return {select(has_infinity(z), kInfinity, real), phase(z)};
}

// The exponent magnifies any error of the logarithm, which is therefore taken in F64.
Complex power(const Complex& base, const Complex& exponent) {
  const Complex log_base = with_type(logarithm(with_type(base, DType::F64)), base.real.dtype());
  return exponential(product_with_infinities(exponent, log_base));
}

}  // namespace bellows
