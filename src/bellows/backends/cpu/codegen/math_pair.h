#pragma once

#include "bellows/backends/cpu/codegen/math_value.h"

// Arithmetic with twice the digits of a double. It needs a processor that fuses `multiply_add`.

namespace bellows::cpu::math {

/// A number as the sum of two doubles, of which the second is the smaller.
struct Pair {
  MathValue high;
  MathValue low;

  MathValue rounded() const { return high + low; }
};

inline Pair operator-(const Pair& a) { return {-a.high, -a.low}; }

inline Pair select(MathValue condition, const Pair& if_true, const Pair& if_false) {
  return {select(condition, if_true.high, if_false.high),
          select(condition, if_true.low, if_false.low)};
}

inline Pair exact_sum(MathValue a, MathValue b) {
  const MathValue sum = a + b;
  const MathValue from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

/// Cheaper, where `larger` is zero or has no lower exponent than `smaller`.
inline Pair ordered_sum(MathValue larger, MathValue smaller) {
  const MathValue sum = larger + smaller;
  return {sum, (larger - sum) + smaller};
}

inline Pair ordered_sum(const Pair& larger, const Pair& smaller) {
  const Pair sum = ordered_sum(larger.high, smaller.high);
  return {sum.high, sum.low + (larger.low + smaller.low)};
}

/// Leaves in the low part only what the high part cannot hold. Products and quotients need that.
inline Pair normalized(const Pair& a) { return ordered_sum(a.high, a.low); }

inline Pair exact_product(MathValue a, Operand b) {
  const MathValue product = a * b;
  return {product, multiply_add(a, b, -product)};
}

inline Pair operator*(const Pair& a, MathValue b) {
  const Pair product = exact_product(a.high, b);
  return {product.high, multiply_add(a.low, b, product.low)};
}

inline Pair operator*(const Pair& a, const Pair& b) {
  const Pair product = a * b.high;
  return {product.high, multiply_add(a.high, b.low, product.low)};
}

inline Pair operator/(const Pair& a, const Pair& b) {
  const MathValue reciprocal = b.high.splat(1) / b.high;
  const MathValue quotient = a.high * reciprocal;
  const MathValue remainder =
      multiply_add(-quotient, b.high, a.high) + multiply_add(-quotient, b.low, a.low);
  return {quotient, remainder * reciprocal};
}

}  // namespace bellows::cpu::math
