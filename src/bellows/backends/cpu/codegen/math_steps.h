#pragma once

#include <limits>

#include "bellows/backends/cpu/codegen/math_value.h"

// The steps that the math functions of float and of double share.

namespace bellows::cpu::math {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

inline MathValue times_sign_of(MathValue value, MathValue x) {
  return (value.bits() ^ (x.bits() & x.splat(-0.0).bits())).from_bits();
}

/// x * factor, rounded to an integer n.
struct Rounded {
  MathValue n;
  MathValue low_bits;  ///< Its low bits are those of n + bias.
};

// Adding 1.5 times a large power of two pushes the fraction out of the significand.
inline Rounded round_product(MathValue x, double factor, int bias = 0) {
  const double shift = (x.type()->getScalarSizeInBits() == 32 ? 0x1.8p23 : 0x1.8p52) + bias;
  const MathValue shifted = multiply_add(x, factor, shift);
  return {shifted - shift, shifted.bits()};
}

inline MathValue with_special_logs(MathValue x, MathValue ordinary) {
  const MathValue not_positive = select(equal(x, 0), -kInfinity, x.splat(kNan));
  return select(x > 0, select(x < kInfinity, ordinary, x), not_positive);
}

/// x^y, from |x|^y.
inline MathValue with_special_powers(MathValue x, MathValue y, MathValue magnitude) {
  const MathValue a = abs(x);
  const MathValue is_integer = equal(trunc(y), y);
  const MathValue is_odd = is_integer & !equal(trunc(y * 0.5), y * 0.5);
  const MathValue is_complex = (x < 0) & (a < kInfinity) & !is_integer;
  const MathValue is_one = equal(y, 0) | equal(x, 1) | (equal(a, 1) & equal(abs(y), kInfinity));
  const MathValue real = select(is_odd, times_sign_of(magnitude, x), magnitude);
  return select(is_one, 1, select(is_complex, kNan, real));
}

}  // namespace bellows::cpu::math
