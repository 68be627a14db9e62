#pragma once

#include <limits>

#include "bellows/ir/graph/expression.h"

// Functions of F32 and F64 values that several families of operators share.

namespace bellows {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

inline Value squared(const Value& x) { return x * x; }
inline Value reciprocal(const Value& x) { return 1 / x; }
inline Value rsqrt(const Value& x) { return 1 / sqrt(x); }
inline Value sigmoid(const Value& x) { return 1 / (1 + exp(-x)); }
inline Value log_sigmoid(const Value& x) { return minimum(x, 0) - log1p(exp(-abs(x))); }

inline Value is_infinite(const Value& x) { return eq(abs(x), kInfinity); }
inline Value is_finite(const Value& x) { return abs(x) < kInfinity; }

/// `abs(a - b)`, but 0 for equal infinities.
inline Value gap(const Value& a, const Value& b) { return select(eq(a, b), 0, abs(a - b)); }

inline Value log_add_exp(const Value& a, const Value& b) {
  return maximum(a, b) + log1p(exp(-gap(a, b)));
}

inline Value float_bits(const Value& x) {
  return bitcast(x, x.dtype() == DType::F64 ? DType::I64 : DType::I32);
}

inline Value sign_bit(const Value& x) { return float_bits(x) < 0; }

inline Value copy_sign(const Value& magnitude, const Value& sign) {
  const Value positive = abs(magnitude);
  return select(sign_bit(sign), -positive, positive);
}

}  // namespace bellows
